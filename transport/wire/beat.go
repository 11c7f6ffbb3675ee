// Package wire holds the codecs that transports share. The schema is
// vitalspb/vitals.proto.
//
// A message is empty (a bare beat), one JSON beat, or a protobuf batch.
package wire

import (
	"math"
	"time"

	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/transport/wire/vitalspb"
)

// MaxMessage is the size in bytes of the largest message that a monitor reads.
const MaxMessage = 1 << 20

// FromProto converts a beat, sharing its maps. It leaves the checks to the engine.
func FromProto(p *vitalspb.Beat) engine.Beat {
	return engine.Beat{
		ID:          p.GetId(),
		Incarnation: p.GetIncarnation(),
		Seq:         p.GetSeq(),
		Progress:    p.GetProgressCounter(),
		Interval:    fromMillis(p.GetIntervalMs()),
		Activity:    p.GetCurrentActivity(),
		Idle:        p.GetIdle(),
		Waiting:     p.GetWaiting(),
		Stalled:     fromMillis(p.GetStalledMs()),
		Goodbye:     p.GetGoodbye(),
		Error:       p.GetError(),
		Labels:      p.GetLabels(),
		Gauges:      p.GetGauges(),
	}
}

// toProto converts a normalized beat, sharing its maps.
func toProto(b *engine.Beat) *vitalspb.Beat {
	return &vitalspb.Beat{
		Id:              b.ID,
		Incarnation:     b.Incarnation,
		Seq:             b.Seq,
		ProgressCounter: b.Progress,
		IntervalMs:      uint64(b.Interval.Milliseconds()),
		CurrentActivity: b.Activity,
		Idle:            b.Idle,
		Waiting:         b.Waiting,
		StalledMs:       uint64(b.Stalled.Milliseconds()),
		Goodbye:         b.Goodbye,
		Error:           b.Error,
		Labels:          b.Labels,
		Gauges:          b.Gauges,
	}
}

// fromMillis saturates, so that a huge number cannot wrap around to a small one.
func fromMillis(ms uint64) time.Duration {
	return time.Duration(min(ms, math.MaxInt64/uint64(time.Millisecond))) * time.Millisecond
}
