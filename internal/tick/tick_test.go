package tick_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/benbjohnson/clock"

	"github.com/vitals/vitals/internal/testkit"
	"github.com/vitals/vitals/internal/tick"
)

func TestEverySkipsMissedCallsAndNeverDrifts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		var calls []time.Duration
		stop := tick.Every(clock.New(), time.Second, func() {
			calls = append(calls, time.Since(start))
			time.Sleep(1300 * time.Millisecond)
		})
		time.Sleep(6500 * time.Millisecond)
		stop()
		time.Sleep(time.Minute)
		testkit.Equal(t, calls, []time.Duration{time.Second, 3 * time.Second, 5 * time.Second})
	})
}
