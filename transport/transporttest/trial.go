package transporttest

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/vitals/vitals/clocktest"
	"github.com/vitals/vitals/engine"
)

// patience bounds each wait. Only a broken transport uses it up.
var patience = 30 * time.Second

// moment is all that a Send gets that is not expected to succeed.
const moment = 50 * time.Millisecond

// A trial is one rule's engine and link, which has carried a beat already.
type trial struct {
	*testing.T
	Link
	eng   *engine.Engine
	clock *clocktest.Clock // nil on real time
}

// offer sends beats, and fails the trial if Send outstays its context.
func (t *trial) offer(limit time.Duration, beats ...engine.Beat) error {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), limit)
	defer cancel()
	result := make(chan error, 1)
	go func() { result <- t.Sender.Send(ctx, beats) }()
	select {
	case err := <-result:
		return err
	case <-time.After(limit + patience):
		t.Fatalf("Send has not returned %v after its context ended", patience)
		return nil
	}
}

func (t *trial) send(beats ...engine.Beat) {
	t.Helper()
	t.must("Send", t.offer(patience, beats...))
}

func (t *trial) must(what string, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%s: %v", what, err)
	}
}

// await polls until fault has no more to say.
func (t *trial) await(fault func() string) {
	t.Helper()
	deadline := time.Now().Add(patience)
	for text := fault(); text != ""; text = fault() {
		if time.Now().After(deadline) {
			t.Fatalf("after %v, %s", patience, text)
		}
		time.Sleep(2 * time.Millisecond)
	}
}

// insist beats for id until the engine hears it, on a link that is coming up.
func (t *trial) insist(id string) {
	t.Helper()
	t.await(func() string {
		err := t.offer(patience, engine.Beat{ID: id, Incarnation: 1, Seq: 1}) // a repeat that comes late is ignored
		if _, ok := t.eng.Stream(id); !ok {
			return fmt.Sprintf("no beat gets through; the last Send returned %v", err)
		}
		return ""
	})
}

// arrived waits until the engine holds what it would if it had been handed beats
// directly.
func (t *trial) arrived(beats ...engine.Beat) {
	t.Helper()
	direct := newEngine(t.T, t.eng.Config())
	for _, b := range beats {
		t.must("a beat of the suite", direct.Observe(b))
	}
	for _, want := range direct.Streams() {
		t.await(func() string {
			got, ok := t.eng.Stream(want.ID)
			if !ok {
				return fmt.Sprintf("the beat for %q has not arrived", want.ID)
			}
			got.Source, got.Path, got.BacksOff = want.Source, want.Path, want.BacksOff // the transport's to say
			got.Rev, got.Silence = want.Rev, want.Silence
			if diff := cmp.Diff(want, got, cmpopts.IgnoreTypes(time.Time{})); diff != "" {
				return fmt.Sprintf("stream %q is not as sent (-want +got):\n%s", want.ID, diff)
			}
			return ""
		})
	}
}

// reaches waits until a stream is in the given state.
func (t *trial) reaches(id string, state engine.State) (s engine.Stream) {
	t.Helper()
	t.await(func() string {
		if s, _ = t.eng.Stream(id); s.State != state {
			return fmt.Sprintf("stream %q is %q, want %q", id, s.State, state)
		}
		return ""
	})
	return s
}

func (t *trial) absent(id, why string) {
	t.Helper()
	if _, ok := t.eng.Stream(id); ok {
		t.Fatalf("the engine took a beat %s", why)
	}
}

// cut breaks the link, and gives the sender a chance to notice.
func (t *trial) cut() {
	if t.Cut == nil || t.Heal == nil {
		t.Skip("the Link has no Cut and Heal")
	}
	t.Cut()
	for range 20 {
		if t.offer(moment, engine.Beat{ID: "in flight"}) != nil {
			return
		}
		time.Sleep(moment / 10)
	}
}
