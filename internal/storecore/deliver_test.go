package storecore

import (
	"context"
	"testing"
	"time"

	"github.com/vitals/vitals/clocktest"
	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/internal/testkit"
)

func TestAnnounceGetsStatesInPlaceOfWhatWasDropped(t *testing.T) {
	clock := clocktest.New()
	eng, start := testkit.Engine(t, engine.Config{Clock: clock}), clock.Now()
	for _, id := range []string{"before", "during", "after"} {
		testkit.Must(t, eng.Observe(engine.Beat{ID: id, Goodbye: true, Error: "disk"}))
		clock.Advance(time.Second)
	}
	var got []string
	s, err := New(eng, nil, Config{Announce: func(_ context.Context, events []Event) error {
		for _, ev := range events {
			got = append(got, ev.Stream.ID+" "+ev.Cause.String()+" "+ev.To.String())
		}
		return nil
	}})
	testkit.Must(t, err)

	done, err := s.announce(t.Context(), Delivery{
		Dropped: Dropped{Count: 1, From: start.Add(time.Second), To: start.Add(time.Second)},
		Events:  []Event{{Event: engine.Event{Cause: engine.CauseFailed, To: engine.Dead, Stream: engine.Stream{ID: "after"}}}},
	})
	testkit.Must(t, err)
	testkit.Equal(t, done, 1)
	testkit.Equal(t, got, []string{"during snapshot dead", "after failed dead"})
}
