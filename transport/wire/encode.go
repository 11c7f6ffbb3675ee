package wire

import (
	"encoding/json"
	"errors"
	"fmt"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/transport/wire/vitalspb"
)

// Encode returns the messages that carry beats, in order: JSON for a single beat,
// and otherwise protobuf batches of at most limit bytes. It leaves out the beats
// that a monitor would refuse, and returns their errors along with the rest.
func Encode(beats []engine.Beat, limit int) ([][]byte, error) {
	if len(beats) == 1 {
		data, err := EncodeJSON(beats[0])
		if err != nil {
			return nil, err
		}
		if len(data) <= min(limit, MaxMessage) {
			return [][]byte{data}, nil
		}
	}
	batches, err := Batches(beats, limit)
	messages := make([][]byte, 0, len(batches))
	for _, batch := range batches {
		data, merr := proto.Marshal(batch)
		if merr != nil {
			return messages, errors.Join(err, merr)
		}
		messages = append(messages, data)
	}
	return messages, err
}

// EncodeJSON returns one beat as a line of JSON, without the newline.
func EncodeJSON(b engine.Beat) ([]byte, error) {
	b, err := b.Normalize()
	if err != nil {
		return nil, err
	}
	// The generated struct's tags give the schema's names with plain numbers,
	// where protojson would quote them.
	return json.Marshal(toProto(&b))
}

// Batches is Encode for transports that carry protobuf messages themselves. The
// batches share the beats' maps.
func Batches(beats []engine.Beat, limit int) ([]*vitalspb.Batch, error) {
	limit = min(limit, MaxMessage)
	var (
		batches []*vitalspb.Batch
		room    int
		errs    []error
	)
	for _, b := range beats {
		b, err := b.Normalize()
		if err != nil {
			errs = append(errs, err)
			continue
		}
		p := toProto(&b)
		size := 1 + protowire.SizeBytes(proto.Size(p))
		if size > limit {
			errs = append(errs, fmt.Errorf("%w: the beat of %q has %d bytes; the limit is %d", engine.ErrTooLarge, b.ID, size, limit))
			continue
		}
		if size > room {
			batches, room = append(batches, new(vitalspb.Batch)), limit
		}
		last := batches[len(batches)-1]
		last.Beats, room = append(last.Beats, p), room-size
	}
	return batches, errors.Join(errs...)
}
