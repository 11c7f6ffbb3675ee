package wire

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"unicode/utf8"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/transport/wire/vitalspb"
)

// batchTag is the first byte of every protobuf batch.
const batchTag = 0x12

// Deliver is Decode and then Observe. A message that it cannot read is counted on src.
func Deliver(src *engine.Source, scope string, message []byte) error {
	beats, err := Decode(message)
	if err != nil {
		src.Refuse(err)
		return err
	}
	return Observe(src, scope, beats)
}

// Observe gives beats to src, and may overwrite them. Those that are refused are
// counted, and their errors returned; the others are taken all the same.
//
// A scope, if not empty, is the id that the subject or path gave. It stands in for
// a missing id, and the beats may speak only for it and for the ids beneath it,
// such as scope + "/job-3".
func Observe(src *engine.Source, scope string, beats []engine.Beat) error {
	var err error
	allowed := beats[:0]
	for _, b := range beats {
		if b.ID == "" {
			b.ID = scope
		}
		if scope == "" || within(scope, b.ID) {
			allowed = append(allowed, b)
			continue
		}
		err = fmt.Errorf("%w: a message for %.64q may not speak for %.64q", engine.ErrForbidden, scope, b.ID)
		src.Refuse(err)
	}
	return errors.Join(err, src.ObserveBatch(allowed))
}

func within(scope, id string) bool {
	rest, ok := strings.CutPrefix(id, scope)
	return ok && (rest == "" || rest[0] == '/')
}

// Decode reads a message. It fails with [engine.ErrTooLarge] or
// [engine.ErrMalformed], and leaves other checks to the engine.
func Decode(message []byte) ([]engine.Beat, error) {
	if len(message) > MaxMessage {
		return nil, fmt.Errorf("%w: the message has over %d bytes", engine.ErrTooLarge, MaxMessage)
	}
	if len(message) == 0 || message[0] != batchTag {
		b, err := decodeJSON(message)
		if err != nil {
			return nil, err
		}
		return []engine.Beat{b}, nil
	}
	var batch vitalspb.Batch
	if err := proto.Unmarshal(message, &batch); err != nil {
		return nil, fmt.Errorf("%w: %w", engine.ErrMalformed, err)
	}
	beats := make([]engine.Beat, len(batch.GetBeats()))
	for i, p := range batch.GetBeats() {
		beats[i] = FromProto(p)
	}
	return beats, nil
}

func decodeJSON(data []byte) (engine.Beat, error) {
	data = bytes.TrimSpace(bytes.TrimPrefix(data, []byte("\uFEFF")))
	if len(data) == 0 {
		return engine.Beat{}, nil
	}
	if data[0] != '{' {
		return engine.Beat{}, fmt.Errorf("%w: want nothing, a JSON object in UTF-8 or a protobuf batch; got %.32q", engine.ErrMalformed, data)
	}
	mended, broken := mend(data)
	var p vitalspb.Beat
	if err := (protojson.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(mended, &p); err != nil {
		// The error quotes the input, which may be huge.
		return engine.Beat{}, fmt.Errorf("%w: %.200s", engine.ErrMalformed, err.Error())
	}
	if broken && strings.ContainsRune(p.GetId(), utf8.RuneError) {
		return engine.Beat{}, fmt.Errorf("%w: %.64q is not UTF-8", engine.ErrBadID, p.GetId())
	}
	return FromProto(&p), nil
}

// escapes matches an escaped backslash, a surrogate pair, or half of one.
var escapes = regexp.MustCompile(`\\\\|(?i:\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|\\ud[89a-f][0-9a-f]{2})`)

// mend replaces the half characters that a sender leaves when it cuts text by
// bytes or by UTF-16 units. They would make protojson refuse the whole beat, and a
// worker must not be taken for dead over the spelling of its activity.
func mend(data []byte) (mended []byte, broken bool) {
	if broken = !utf8.Valid(data); broken {
		data = bytes.ToValidUTF8(data, []byte("\uFFFD"))
	}
	if bytes.Contains(data, []byte(`\u`)) {
		data = escapes.ReplaceAllFunc(data, func(escape []byte) []byte {
			if len(escape) != len(`\ud800`) {
				return escape
			}
			broken = true
			return []byte("\uFFFD")
		})
	}
	return data, broken
}
