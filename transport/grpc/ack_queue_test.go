package vitalsgrpc

import (
	"context"
	"errors"
	"fmt"
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/internal/testkit"
	"github.com/vitals/vitals/transport"
	"github.com/vitals/vitals/transport/wire/vitalspb"
)

// A slowStore takes a while over each commit, and then fails with err.
type slowStore struct {
	delay time.Duration
	err   error
}

func (s slowStore) Sync(ctx context.Context, _ ...string) error {
	select {
	case <-time.After(s.delay):
		return s.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (slowStore) History(context.Context, string) ([]engine.Event, error) { return nil, nil }
func (slowStore) Status() engine.StoreStatus                              { return engine.StoreStatus{Shared: true} }

func TestAGoodbyeIsAcknowledgedOnceStoredAndHoldsUpNoBeat(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMonitor(t, engine.Config{}, Config{})
		m.eng.Attach(slowStore{delay: time.Second})
		call, began := m.rawCall(), time.Now()
		for _, b := range []*vitalspb.Beat{{Id: "a", Goodbye: true}, {Id: "b"}, {Id: "c", Goodbye: true, Error: "exit status 3"}} {
			testkit.Must(t, call.SendMsg(&vitalspb.Batch{Beats: []*vitalspb.Beat{b}}))
		}
		testkit.Must(t, call.CloseSend())
		settle(0)
		testkit.Equal(t, len(m.eng.Streams()), 3)

		var ack vitalspb.Ack
		for _, want := range []string{"[STATE_LEFT] 1s", "[STATE_ALIVE] 1s", "[STATE_DEAD] 1s"} {
			testkit.Must(t, call.RecvMsg(&ack))
			testkit.Equal(t, fmt.Sprint(ack.GetStates(), time.Since(began)), want)
		}
		testkit.ErrorIs(t, call.RecvMsg(&ack), io.EOF)
	})
}

func TestAGoodbyeThatIsNotStoredIsItsOwnError(t *testing.T) {
	for _, store := range []slowStore{{err: errors.New("disk full")}, {delay: time.Hour}} {
		synctest.Test(t, func(t *testing.T) {
			m := newMonitor(t, engine.Config{}, Config{Authorize: func(_ context.Context, id string) error {
				return map[string]error{"c": errors.New("not yours")}[id]
			}})
			m.eng.Attach(store)
			err := newSender(t, m.connect()).Send(t.Context(), []engine.Beat{{ID: "a", Goodbye: true}, {ID: "b"}, {ID: "c"}})
			refused, _ := errors.AsType[transport.Refusals](err)
			testkit.Equal(t, len(refused), 2)
			testkit.ErrorIs(t, refused["a"], engine.ErrUnavailable, "not stored")
			testkit.ErrorIs(t, refused["c"], engine.ErrForbidden)
			testkit.Equal(t, m.calls(), [2]int{1, 1})
		})
	}
}
