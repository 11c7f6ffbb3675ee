package storecore

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/internal/testkit"
)

// A sink is a backend that stays empty, and counts what it is given.
type sink struct {
	commits atomic.Int64
	written map[string]int // by kind, or for a notice by queue
}

func (*sink) Head() Head                                  { return Head{} }
func (*sink) Get(Key) ([]byte, error)                     { return nil, nil }
func (*sink) Scan(Kind, func(string, []byte) error) error { return nil }
func (*sink) Limits() Limits                              { return Limits{Entries: 100, Bytes: 1 << 20} }

func (s *sink) Commit(entries []Entry, _ Head) error {
	s.commits.Add(1)
	for _, e := range entries {
		name := string(e.Kind)
		if e.Kind == Notices {
			name, _, _ = strings.Cut(e.Name, "/")
		}
		s.written[name]++
	}
	return nil
}

// idleTerm returns a term with no goroutines, whose steps the test takes.
func idleTerm(t *testing.T, cfg Config) (*Term, *sink) {
	backend := &sink{written: map[string]int{}}
	s, err := New(testkit.Engine(t, engine.Config{}), backend, cfg)
	testkit.Must(t, err)
	term, err := s.NewTerm(Head{})
	testkit.Must(t, err)
	s.term.Store(term)
	term.Begin()
	return term, backend
}

func TestBurstWritesLittleButItsRecords(t *testing.T) {
	term, backend := idleTerm(t, Config{Announce: func(context.Context, []Event) error { return nil }})
	term.recentSealed = time.Now().Add(time.Hour) // so that no slow machine lets its period pass
	for i := range 1000 {
		testkit.Must(t, term.eng.Observe(engine.Beat{ID: fmt.Sprint("w", i)}))
	}
	term.readLedger()
	entries := term.sealedEntries(term.seal(false))
	term.queues[1].take(slices.Clone(term.queues[1].items[:990]), Dropped{})
	testkit.Must(t, term.commitAll(t.Context(), entries))
	testkit.Equal(t, backend.written, map[string]int{"stream": 1000, announceName: 10})

	testkit.Equal(t, term.open.since.IsZero(), false) // another generation is due
	testkit.Must(t, term.commitAll(t.Context(), term.sealedEntries(term.seal(false))))
	testkit.Equal(t, backend.written[recentName], recentLength)
}

func TestLeaseIsRenewedWhileAGenerationIsPrepared(t *testing.T) {
	term, backend := idleTerm(t, Config{Renew: time.Millisecond})
	prepared := make(chan struct{})
	go term.renewDuring(func() { <-prepared })
	defer close(prepared)
	testkit.Eventually(t, "the lease is renewed", func() bool { return backend.commits.Load() > 2 })
}

func TestJobsThatComeAndGoDuringAnOutageLeaveNothing(t *testing.T) {
	term, _ := idleTerm(t, Config{})
	for i := range 100 {
		id := fmt.Sprint("job", i)
		testkit.Must(t, term.eng.Observe(engine.Beat{ID: id}))
		testkit.Must(t, term.eng.Observe(engine.Beat{ID: id, Goodbye: true}))
		term.eng.Forget(id)
	}
	term.readLedger()
	testkit.Equal(t, len(term.open.entries), 0)
}

func TestDeletionsForFollowersAreBounded(t *testing.T) {
	term, _ := idleTerm(t, Config{Renew: time.Second})
	for i := range maxForFollowers + 100 {
		key := Key{Streams, fmt.Sprint("job", i)}
		term.set(Entry{key, []byte("{}")})
		term.set(Entry{Key: key})
	}
	testkit.Equal(t, len(term.open.entries), maxForFollowers)
}

func TestOneIDIsOneOfTheDeletionsForFollowers(t *testing.T) {
	term, _ := idleTerm(t, Config{Renew: time.Second})
	for _, id := range append(slices.Repeat([]string{"job"}, maxForFollowers+1), "other") {
		term.set(Entry{Key{Streams, id}, []byte("{}")})
		term.set(Entry{Key: Key{Streams, id}})
	}
	testkit.Equal(t, len(term.open.entries), 2)
}
