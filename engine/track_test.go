package engine_test

import (
	"context"
	"fmt"
	"runtime"
	"testing"
	"time"

	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/internal/testkit"
)

func (r *rig) track(id string) (*engine.Conn, context.Context) {
	r.t.Helper()
	conn, ctx, err := r.Track(r.t.Context(), id)
	testkit.Must(r.t, err)
	return conn, ctx
}

func TestASilentConnectionIsEnded(t *testing.T) {
	r := newRig(t, coarse)
	_, mute := r.track("mute")
	conn, ctx := r.track("a")
	r.every(5*sec, 4, func(uint64) { testkit.Must(t, conn.Beat(engine.Beat{})) })
	testkit.ErrorIs(t, context.Cause(mute), engine.ErrDead)
	testkit.Must(t, ctx.Err())

	r.clk.Advance(11 * sec)
	testkit.ErrorIs(t, context.Cause(ctx), engine.ErrDead)
	testkit.ErrorIs(t, conn.Beat(engine.Beat{}), engine.ErrDead)
	r.want("0s mute expected >pending", "0s a expected >pending", "0s a joined pending>alive", "16s mute timeout pending>dead", "31s a timeout alive>dead")
}

func TestAnOldHandlerCannotHarmItsSuccessor(t *testing.T) {
	r := newRig(t, coarse)
	old, oldCtx := r.track("a")
	testkit.Must(t, old.Beat(engine.Beat{}))
	r.sub.Drain()

	conn, ctx := r.track("a")
	testkit.ErrorIs(t, context.Cause(oldCtx), engine.ErrReplaced)
	testkit.ErrorIs(t, old.Beat(engine.Beat{Goodbye: true}), engine.ErrReplaced)
	old.Close()
	r.every(5*sec, 10, func(uint64) { testkit.Must(t, conn.Beat(engine.Beat{})) })
	testkit.Must(t, ctx.Err())
	testkit.ErrorIs(t, conn.Beat(engine.Beat{ID: "b"}), engine.ErrForbidden)
	r.want()
}

func TestCloseOnlyLetsGo(t *testing.T) {
	r := newRig(t, coarse)
	conn, ctx := r.track("a")
	testkit.Must(t, conn.Beat(engine.Beat{}))
	r.sub.Drain()
	conn.Close()
	testkit.ErrorIs(t, context.Cause(ctx), engine.ErrClosed)
	testkit.ErrorIs(t, conn.Beat(engine.Beat{Goodbye: true}), engine.ErrClosed)

	r.clk.Advance(10 * sec)
	_, ctx = r.track("a") // to connect is not to beat
	r.clk.Advance(10 * sec)
	testkit.ErrorIs(t, context.Cause(ctx), engine.ErrDead)
	r.want("16s a timeout alive>dead")
}

func TestAConnectionForADeadStreamHasOneTimeoutToBeat(t *testing.T) {
	r := newRig(t, coarse)
	r.beat(engine.Beat{ID: "a"}, engine.Beat{ID: "b"})
	r.clk.Advance(time.Minute)
	r.sub.Drain()
	_, silent := r.track("a")
	conn, ctx := r.track("b")
	r.clk.Advance(14 * sec)
	testkit.Must(t, silent.Err())
	testkit.Must(t, conn.Beat(engine.Beat{}))
	r.clk.Advance(2 * sec)
	testkit.ErrorIs(t, context.Cause(silent), engine.ErrDead)
	testkit.Must(t, ctx.Err())
	r.want("1m14s b revived dead>alive")
}

func TestWhatElseEndsAConnection(t *testing.T) {
	r := newRig(t, coarse)
	conn, failed := r.track("failed")
	testkit.Must(t, conn.Beat(engine.Beat{Goodbye: true, Error: "oops"}))
	testkit.ErrorIs(t, context.Cause(failed), engine.ErrDead)

	conn, forgotten := r.track("forgotten")
	r.Forget("forgotten")
	testkit.ErrorIs(t, context.Cause(forgotten), engine.ErrClosed, "forgotten")
	testkit.ErrorIs(t, conn.Beat(engine.Beat{}), engine.ErrClosed)
	testkit.Equal(t, len(r.Streams()), 1)

	_, open := r.track("open")
	r.Close()
	testkit.ErrorIs(t, context.Cause(open), engine.ErrClosed)
	_, _, err := r.Track(t.Context(), "late")
	testkit.ErrorIs(t, err, engine.ErrClosed)
}

func TestAConnectionHasNoGoroutine(t *testing.T) {
	r := newRig(t, coarse)
	before := runtime.NumGoroutine()
	for i := range 1000 {
		r.track(fmt.Sprint(i))
	}
	testkit.Equal(t, runtime.NumGoroutine() < before+10, true)
}
