package engine

import (
	"encoding/binary"
	"math"
	"slices"
)

// A body holds a stream's id and the parts of its beats that keep changing: the
// gauges' values and the activity. They share one buffer that is rewritten in place,
// so that a beat finds them with one cache miss and stores them with no allocation.
//
// The layout is the id's length less one, the id, the number of gauges, eight bytes
// for each, and the activity.
type body []byte

func newBody(id string) body {
	return append(append(append(make(body, 0, len(id)+2), byte(len(id)-1)), id...), 0)
}

func (b body) idEnd() int    { return 2 + int(b[0]) }
func (b body) gaugeEnd() int { return b.idEnd() + 1 + 8*int(b[b.idEnd()]) }

func (b body) id() []byte       { return b[1:b.idEnd()] }
func (b body) activity() []byte { return b[b.gaugeEnd():] }

func (b body) gauge(i int) float64 {
	return math.Float64frombits(binary.LittleEndian.Uint64(b[b.idEnd()+1+8*i:]))
}

// with returns the body with other gauges and activity, in b's memory if they fit.
func (b body) with(gauges []float64, activity string) body {
	if string(b.activity()) != activity {
		activity = cleanText(activity, MaxText)
	}
	b = b[:b.idEnd()]
	if size := len(b) + 1 + 8*len(gauges) + len(activity); size > cap(b) {
		b = append(slices.Grow(body(nil), size), b...) // append alone would double it
	}
	b = append(b, byte(len(gauges)))
	for _, v := range gauges {
		b = binary.LittleEndian.AppendUint64(b, math.Float64bits(v))
	}
	return append(b, activity...)
}
