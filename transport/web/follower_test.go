package web_test

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/internal/testkit"
	"github.com/vitals/vitals/transport/web"
)

// A laggard is a follower's store, which learns what its leader was told only in Sync.
type laggard struct{ catchUp func() error }

func (l laggard) Sync(context.Context, ...string) error                 { return l.catchUp() }
func (laggard) History(context.Context, string) ([]engine.Event, error) { return nil, nil }
func (laggard) Status() engine.StoreStatus                              { return engine.StoreStatus{Shared: true} }

func TestACommandOnAFollowerUndoesWhatTheLeaderWasJustTold(t *testing.T) {
	s := newSite(t, web.Config{})
	testkit.Must(t, s.eng.Expect("w"))
	detach := s.eng.Attach(laggard{sync.OnceValue(func() error { return s.eng.Mute("w", time.Hour) })})
	s.do("POST /v1/mute/w", `{"for_ms":0}`).is(200)
	testkit.Equal(t, s.stream("w").Muted, false)
	detach()

	defer s.eng.Attach(laggard{sync.OnceValue(func() error { return s.eng.Expect("new") })})()
	s.do("DELETE /v1/streams/new", "").is(204)
}
