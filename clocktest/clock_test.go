package clocktest_test

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/vitals/vitals/clocktest"
	"github.com/vitals/vitals/internal/testkit"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func Example() {
	clk := clocktest.New()
	start := clk.Now()
	say := func(what string) func() {
		return func() { fmt.Println(clk.Since(start), what) }
	}

	clk.Schedule(2*time.Second, say("on time"))
	clk.Advance(time.Hour)
	clk.Schedule(2*time.Second, say("late"))
	clk.Pause(time.Hour)
	// Output:
	// 2s on time
	// 2h0m0s late
}

func TestCallsRunInOrder(t *testing.T) {
	clk := clocktest.New()
	start := clk.Now()
	var got []string
	note := func(name string) func() {
		return func() { got = append(got, fmt.Sprint(name, " ", clk.Since(start))) }
	}
	clk.Schedule(2*time.Second, note("second"))
	stop := clk.Schedule(2*time.Second, note("stopped"))
	clk.Schedule(2*time.Second, note("third"))
	clk.Schedule(time.Second, func() { clk.Schedule(time.Second, note("added")) })
	clk.Schedule(-time.Second, note("first"))
	clk.Schedule(1<<63-1, note("never"))
	testkit.Equal(t, []bool{stop(), stop()}, []bool{true, false})

	clk.Advance(2 * time.Second)
	clk.Advance(-time.Hour)
	testkit.Equal(t, got, []string{"first 0s", "second 2s", "third 2s", "added 2s"})
	testkit.Equal(t, clk.Since(start), 2*time.Second)
}

func TestTheHostsTimersShareTheClock(t *testing.T) {
	clk := clocktest.New()
	clk.Advance(time.Hour)
	start := clk.Now()
	after, ticker, stopped := clk.After(3*time.Second), clk.Ticker(2*time.Second), clk.Timer(time.Second)
	called := make(chan struct{})
	clk.AfterFunc(time.Second, func() { close(called) })
	stopped.Stop()

	clk.Advance(2 * time.Second)
	<-called
	testkit.Equal(t, (<-ticker.C).Sub(start), 2*time.Second)
	testkit.Equal(t, len(after)+len(stopped.C), 0)

	stopped.Reset(time.Second)
	clk.Advance(2 * time.Second)
	for want, c := range map[time.Duration]<-chan time.Time{3 * time.Second: after, 4 * time.Second: ticker.C} {
		testkit.Equal(t, (<-c).Sub(start), want)
	}
	testkit.Equal(t, (<-stopped.C).Sub(start), 3*time.Second)
}

func TestContextsEndOnFakeTime(t *testing.T) {
	clk := clocktest.New()
	ctx, cancel := clk.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	clk.Advance(59 * time.Second)
	testkit.Must(t, ctx.Err())
	clk.Advance(time.Second)
	testkit.ErrorIs(t, ctx.Err(), context.DeadlineExceeded)

	ctx, cancel = clk.WithTimeout(t.Context(), time.Minute)
	cancel()
	clk.Advance(time.Hour)
	testkit.ErrorIs(t, ctx.Err(), context.Canceled)
}

// In a bubble, the millisecond that a woken goroutine is given is always enough.
func TestALoopOfSleepsKeepsUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		clk := clocktest.New()
		start, woke := clk.Now(), make(chan time.Duration, 60)
		go func() {
			for range cap(woke) {
				clk.Sleep(time.Second)
				woke <- clk.Since(start)
			}
		}()
		time.Sleep(time.Second)
		clk.Advance(time.Minute)
		for i := range cap(woke) {
			testkit.Equal(t, <-woke, time.Duration(i+1)*time.Second)
		}
	})
}
