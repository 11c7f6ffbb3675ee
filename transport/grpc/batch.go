package vitalsgrpc

import (
	"errors"
	"math"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/vitals/vitals/engine"
)

// Batches are written and read by hand, straight from and to the engine's beats: going
// through vitalspb.Batch takes ten times the allocations and, with labels, twice the
// time. They pass through the host's codec as the unknown fields of an empty message,
// which are the same bytes.

// The tags of vitals.proto: a field's number and its wire type.
const (
	varint, fixed64, delimited = uint64(protowire.VarintType), uint64(protowire.Fixed64Type), uint64(protowire.BytesType)

	tagBeat        = 2<<3 | delimited
	tagID          = 1<<3 | delimited
	tagIncarnation = 2<<3 | varint
	tagSeq         = 3<<3 | varint
	tagInterval    = 4<<3 | varint
	tagProgress    = 5<<3 | varint
	tagActivity    = 6<<3 | delimited
	tagIdle        = 7<<3 | varint
	tagWaiting     = 8<<3 | varint
	tagStalled     = 9<<3 | varint
	tagGoodbye     = 10<<3 | varint
	tagError       = 11<<3 | delimited
	tagLabel       = 12<<3 | delimited
	tagGauge       = 13<<3 | delimited
	tagName        = 1<<3 | delimited
	tagText        = 2<<3 | delimited
	tagReading     = 2<<3 | fixed64
)

// maxBatch is the size in bytes of the largest message that a Sender writes. It is
// small so that answers keep coming on a slow link, and fits a host's own limit.
const maxBatch = 64 << 10

// A batch is an encoded message, and what it takes to make sense of the answer.
type batch struct {
	data    []byte
	origins []origin
}

// An origin is whom one beat was from.
type origin struct {
	id       string
	interval time.Duration
	leaving  bool
}

func (b batch) message() *emptypb.Empty {
	m := new(emptypb.Empty)
	m.ProtoReflect().SetUnknown(b.data)
	return m
}

// encode returns the batches that carry beats, and the errors of those left out.
func encode(beats []engine.Beat) ([]batch, error) {
	const typical, framing = 64, 3 // bytes in a beat, and at most around one
	var batches []batch
	var errs []error
	body := make([]byte, 0, 256)
	for i := range beats {
		b, err := beats[i].Normalize()
		if err != nil {
			errs = append(errs, err)
			continue
		}
		body = appendBeat(body[:0], &b)
		if n := len(batches); n == 0 || len(batches[n-1].data)+framing+len(body) > maxBatch {
			room := min(len(beats)-i, maxBatch/typical)
			batches = append(batches, batch{make([]byte, 0, room*typical), make([]origin, 0, room)})
		}
		last := &batches[len(batches)-1]
		last.data = protowire.AppendBytes(append(last.data, byte(tagBeat)), body)
		last.origins = append(last.origins, origin{b.ID, b.Interval, b.Goodbye})
	}
	return batches, errors.Join(errs...)
}

func appendBeat(out []byte, b *engine.Beat) []byte {
	out = appendText(out, tagID, b.ID)
	out = appendNumber(out, tagIncarnation, b.Incarnation)
	out = appendNumber(out, tagSeq, b.Seq)
	out = appendNumber(out, tagInterval, toMillis(b.Interval))
	out = appendNumber(out, tagProgress, b.Progress)
	out = appendText(out, tagActivity, b.Activity)
	out = appendNumber(out, tagIdle, protowire.EncodeBool(b.Idle))
	out = appendNumber(out, tagWaiting, protowire.EncodeBool(b.Waiting))
	out = appendNumber(out, tagStalled, toMillis(b.Stalled))
	out = appendNumber(out, tagGoodbye, protowire.EncodeBool(b.Goodbye))
	out = appendText(out, tagError, b.Error)
	for name, value := range b.Labels {
		entry := appendText(appendText(make([]byte, 0, 128), tagName, name), tagText, value)
		out = protowire.AppendBytes(append(out, byte(tagLabel)), entry)
	}
	for name, value := range b.Gauges {
		entry := append(appendText(make([]byte, 0, 128), tagName, name), byte(tagReading))
		out = protowire.AppendBytes(append(out, byte(tagGauge)), protowire.AppendFixed64(entry, math.Float64bits(value)))
	}
	return out
}

func appendNumber(out []byte, tag, n uint64) []byte {
	if n == 0 {
		return out
	}
	return protowire.AppendVarint(append(out, byte(tag)), n)
}

func appendText(out []byte, tag uint64, text string) []byte {
	if text == "" {
		return out
	}
	return protowire.AppendString(append(out, byte(tag)), text)
}

func toMillis(d time.Duration) uint64 { return uint64(d.Milliseconds()) }

// fromMillis saturates, so that a huge number cannot wrap around to a small one.
func fromMillis(ms uint64) time.Duration {
	return time.Duration(min(ms, math.MaxInt64/uint64(time.Millisecond))) * time.Millisecond
}
