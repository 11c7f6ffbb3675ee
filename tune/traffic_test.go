package tune_test

import (
	"testing"

	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/internal/testkit"
	vitalsnats "github.com/vitals/vitals/transport/nats"
	"github.com/vitals/vitals/transport/nats/natstest"
	"github.com/vitals/vitals/tune"
)

func TestTrafficIsWhatARealSenderPublishes(t *testing.T) {
	const streams = 100
	b := engine.Beat{ID: "w", Path: "nats-1", Incarnation: 7, Progress: 300, Interval: 2 * sec, Labels: map[string]string{"owner": "payments"}}
	traffic, err := tune.Measure(b, streams)
	testkit.Must(t, err)
	testkit.Equal(t, traffic.BeatsPerSecond, 50)

	nc := natstest.Start(t).Connect()
	sender, err := vitalsnats.NewSender(nc, vitalsnats.Config{})
	testkit.Must(t, err)
	var batch []engine.Beat
	for range streams {
		testkit.Must(t, sender.Send(t.Context(), []engine.Beat{b}))
		batch = append(batch, b)
	}
	singly := nc.Stats().OutBytes
	testkit.Must(t, sender.Send(t.Context(), batch))
	batched := nc.Stats().OutBytes - singly

	testkit.Equal(t, traffic.JSON, tune.Volume{BytesPerBeat: int(singly / streams), BytesPerSecond: float64(singly) / 2})
	testkit.Equal(t, traffic.Protobuf, tune.Volume{BytesPerBeat: int(batched / streams), BytesPerSecond: float64(batched) / 2})
}

func TestABeatThatNoMonitorTakesIsNotMeasured(t *testing.T) {
	_, err := tune.Measure(engine.Beat{}, 1)
	testkit.ErrorIs(t, err, engine.ErrBadID)
}
