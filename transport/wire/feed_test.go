package wire_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/vitals/vitals/clocktest"
	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/internal/testkit"
	"github.com/vitals/vitals/transport/internal/watch"
	"github.com/vitals/vitals/transport/wire"
)

// feedEngine returns an engine on a clock that stands still, in which ids have joined.
func feedEngine(tb testing.TB, ledgerSize int, ids ...string) *engine.Engine {
	tb.Helper()
	eng := testkit.Engine(tb, engine.Config{Clock: clocktest.New(), LedgerSize: ledgerSize})
	feedJoin(tb, eng, ids...)
	return eng
}

func feedJoin(tb testing.TB, eng *engine.Engine, ids ...string) {
	tb.Helper()
	for _, id := range ids {
		testkit.Must(tb, eng.Observe(engine.Beat{ID: id}))
	}
}

// wholeFeed closes eng, so that its feed has an end, and reads to there.
func wholeFeed(eng *engine.Engine, req wire.WatchRequest) []wire.Frame {
	eng.Close()
	return slices.Concat(slices.Collect(wire.Feed(context.Background(), eng, req))...)
}

func briefFrames(frames []wire.Frame) []string {
	var lines []string
	for _, f := range frames {
		if f.Event != nil {
			lines = append(lines, fmt.Sprint(f.Event.Rev, " ", testkit.Brief([]engine.Event{*f.Event})[0]))
			continue
		}
		words := []string{fmt.Sprint(f.Snapshot.Rev), "snapshot"}
		for _, s := range f.Snapshot.Streams {
			words = append(words, s.ID)
		}
		lines = append(lines, strings.Join(words, " "))
	}
	return lines
}

func cursorAt(tb testing.TB, eng *engine.Engine, rev uint64) string {
	tb.Helper()
	cursor, ok := watch.FirstCursor(eng, wire.WatchRequest{SinceRev: &rev})
	testkit.Equal(tb, ok, true)
	return cursor
}

func TestFeedStartsWhereAskedOrWithASnapshot(t *testing.T) {
	eng := feedEngine(t, 2, "a")
	expired := cursorAt(t, eng, 1)
	feedJoin(t, eng, "b", "c", "d")
	good, foreign := cursorAt(t, eng, 3), cursorAt(t, feedEngine(t, 0, "a", "b", "c"), 3)
	snapshot := []string{"4 snapshot a b c d"}
	replayed := []string{"3 c joined", "4 d joined", "4 snapshot a b c d"}

	for name, c := range map[string]struct {
		req  wire.WatchRequest
		want []string
	}{
		"nothing asked":           {wire.WatchRequest{}, snapshot},
		"cursor":                  {wire.WatchRequest{Cursor: good}, []string{"4 d joined"}},
		"cursor before revision":  {wire.WatchRequest{Cursor: good, SinceRev: new(uint64(2))}, []string{"4 d joined"}},
		"expired cursor":          {wire.WatchRequest{Cursor: expired}, snapshot},
		"foreign cursor":          {wire.WatchRequest{Cursor: foreign}, replayed},
		"foreign with a revision": {wire.WatchRequest{Cursor: foreign, SinceRev: new(uint64(3))}, replayed},
		"cursor cut short":        {wire.WatchRequest{Cursor: good[:len(good)-1]}, snapshot},
		"cursor's digit changed":  {wire.WatchRequest{Cursor: "4" + good[1:]}, snapshot},
		"oldest revision":         {wire.WatchRequest{SinceRev: new(uint64(2))}, []string{"3 c joined", "4 d joined"}},
		"present revision":        {wire.WatchRequest{SinceRev: new(uint64(4))}, nil},
		"revision too old":        {wire.WatchRequest{SinceRev: new(uint64(1))}, snapshot},
		"revision too new":        {wire.WatchRequest{SinceRev: new(uint64(5))}, snapshot},
		"without streams":         {wire.WatchRequest{OmitStreams: true}, []string{"4 snapshot"}},
	} {
		t.Run(name, func(t *testing.T) {
			frames := wholeFeed(eng, c.req)
			testkit.Equal(t, briefFrames(frames), c.want)
			placed := !eng.NewReader(engine.ReaderConfig{Cursor: c.req.Cursor, SinceRev: c.req.SinceRev}).Behind()
			testkit.Equal(t, placed, len(frames) == 0 || frames[len(frames)-1].Event != nil)
		})
	}
}

func TestFeedKeepsOneOwnerAndNewsOfSources(t *testing.T) {
	clk := clocktest.New()
	eng := testkit.Engine(t, engine.Config{Clock: clk})
	for id, owner := range map[string]string{"ours": "payments", "theirs": "search"} {
		testkit.Must(t, eng.Observe(engine.Beat{ID: id, Labels: map[string]string{"owner": owner}}))
	}
	feedJoin(t, eng, "nobody's")
	for _, id := range []string{"ours", "theirs", "nobody's"} {
		testkit.Must(t, eng.Observe(engine.Beat{ID: id, Goodbye: true}))
	}
	clk.Pause(time.Minute)

	testkit.Equal(t, briefFrames(wholeFeed(eng, wire.WatchRequest{Owner: "payments"})), []string{"7 snapshot ours"})
	testkit.Equal(t, briefFrames(wholeFeed(eng, wire.WatchRequest{Owner: "payments", SinceRev: new(uint64(3))})),
		[]string{"4 ours goodbye", "7 engine blind"})
}

// A feedMirror rebuilds the table, and fails on any event that does not follow
// from what it has.
type feedMirror struct {
	rev    uint64
	cursor string
	states map[string]engine.State
	coming map[string]engine.State
}

func (m *feedMirror) apply(f wire.Frame) error {
	if snap := f.Snapshot; snap != nil {
		if snap.First {
			m.coming = map[string]engine.State{}
		}
		for _, s := range snap.Streams {
			if m.coming[s.ID] != 0 || s.Rev > snap.Rev {
				return fmt.Errorf("snapshot %d has %s twice or from its future", snap.Rev, s.ID)
			}
			m.coming[s.ID] = s.State
		}
		if snap.Last {
			m.rev, m.cursor, m.states = snap.Rev, f.Cursor, m.coming
		}
		return nil
	}
	ev := f.Event
	if ev.Rev != m.rev+1 || ev.From != m.states[ev.Stream.ID] {
		return fmt.Errorf("event %d, %v, does not follow revision %d, where it was %q", ev.Rev, ev, m.rev, m.states[ev.Stream.ID])
	}
	m.rev, m.cursor, m.states[ev.Stream.ID] = ev.Rev, f.Cursor, ev.To
	if ev.To == 0 {
		delete(m.states, ev.Stream.ID)
	}
	return nil
}

func TestFeedHasNoGapAndNoRepeatUnderConcurrentBeats(t *testing.T) {
	for _, ledgerSize := range []int{64, 1 << 16} { // readers fall behind the first
		t.Run(fmt.Sprint("ledger of ", ledgerSize), func(t *testing.T) {
			eng := feedEngine(t, ledgerSize)
			var writers, readers sync.WaitGroup
			for w := range uint64(4) {
				writers.Go(func() {
					rng := rand.New(rand.NewPCG(w, 1))
					for range 2000 {
						id := fmt.Sprint("w", rng.IntN(300))
						if rng.IntN(5) == 0 {
							eng.Forget(id)
						} else if err := eng.Observe(engine.Beat{ID: id, Goodbye: rng.IntN(2) == 0}); err != nil {
							t.Error(err)
						}
					}
				})
			}
			mirrors := make([]feedMirror, 4)
			for i := range mirrors {
				readers.Go(func() {
					rng := rand.New(rand.NewPCG(uint64(i), 2))
					for !followAWhile(t, eng, &mirrors[i], rng) {
						if rng.IntN(4) == 0 {
							mirrors[i].cursor = "" // for more snapshots amid beats
						}
					}
				})
			}
			writers.Wait()
			eng.Close()
			readers.Wait()

			want := map[string]engine.State{}
			for _, s := range eng.Streams() {
				want[s.ID] = s.State
			}
			for _, m := range mirrors {
				testkit.Equal(t, m.states, want)
			}
		})
	}
}

// followAWhile resumes m and stops after any frame, as a link may. It reports
// whether the feed has ended.
func followAWhile(t *testing.T, eng *engine.Engine, m *feedMirror, rng *rand.Rand) bool {
	for frames := range wire.Feed(t.Context(), eng, wire.WatchRequest{Cursor: m.cursor}) {
		for _, f := range frames {
			if err := m.apply(f); err != nil {
				t.Error(err)
				return true
			}
			if rng.IntN(20) == 0 {
				return false
			}
		}
	}
	return true
}

func TestFeedFramesStayUnder64KiB(t *testing.T) {
	clk := clocktest.New()
	eng := testkit.Engine(t, engine.Config{Clock: clk})
	// JSON writes each "<" as six bytes.
	text := func(i, size int) string { return fmt.Sprint(i, strings.Repeat("<", size))[:size] }
	var src *engine.Source
	for i := range 40 {
		var err error
		src, err = eng.NewSource(engine.SourceConfig{
			Name: text(i, 256), Probe: func(context.Context) error { return errors.New(text(i, 999)) },
		})
		testkit.Must(t, err)
	}
	clk.Advance(time.Second + 123456789)

	const streams = 300
	for i := range streams {
		b := engine.Beat{
			ID: text(i, 4), Incarnation: math.MaxUint64, Seq: math.MaxUint64, Progress: math.MaxUint64,
			Interval: engine.MaxInterval, Stalled: math.MaxInt64, Idle: true, Waiting: true,
		}
		if i < 10 { // the rest test the allowance for numbers and names
			b.ID, b.Activity, b.Error = text(i, 256), text(i, 256), text(i, 256)
			b.Labels, b.Gauges = map[string]string{}, map[string]float64{}
			for j := range 16 {
				b.Labels[text(j, 64)], b.Gauges[text(j, 64)] = text(j, 256), -1.2345678901234567e-6
			}
			testkit.Must(t, src.Observe(b))
		} else {
			testkit.Must(t, eng.Observe(b))
		}
	}

	parts := wholeFeed(eng, wire.WatchRequest{})
	var gotStreams, gotSources int
	for i, f := range parts {
		last := i == len(parts)-1
		testkit.Equal(t, []bool{f.Snapshot.First, f.Snapshot.Last, f.Cursor != ""}, []bool{i == 0, last, last})
		gotStreams, gotSources = gotStreams+len(f.Snapshot.Streams), gotSources+len(f.Snapshot.Sources)
	}
	testkit.Equal(t, []int{gotStreams, gotSources}, []int{streams, 41})
	for _, f := range append(parts, wholeFeed(eng, wire.WatchRequest{SinceRev: new(uint64(0))})...) {
		data, err := json.Marshal(f)
		testkit.Must(t, err)
		if len(data) >= 64<<10 {
			t.Fatalf("a frame has %d bytes", len(data))
		}
	}
}

func TestFeedOfAStalledReaderDelaysNobody(t *testing.T) {
	eng := feedEngine(t, 2, "a")
	open := func() func() []string {
		next, stop := iter.Pull(wire.Feed(t.Context(), eng, wire.WatchRequest{}))
		t.Cleanup(stop)
		return func() []string {
			frames, _ := next()
			return briefFrames(frames)
		}
	}
	slow, quick := open(), open()
	testkit.Equal(t, append(slow(), quick()...), []string{"1 snapshot a", "1 snapshot a"})
	for i, id := range []string{"b", "c", "d"} {
		feedJoin(t, eng, id)
		testkit.Equal(t, quick(), []string{fmt.Sprint(i+2, " ", id, " joined")})
	}
	testkit.Equal(t, slow(), []string{"4 snapshot a b c d"})
	feedJoin(t, eng, "e")
	testkit.Equal(t, slow(), []string{"5 e joined"})
}

func TestFeedEndsWithItsContextEvenWithinASnapshot(t *testing.T) {
	eng := feedEngine(t, 0)
	for i := range 500 {
		feedJoin(t, eng, fmt.Sprint(i))
	}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	runs := 0
	for frames := range wire.Feed(ctx, eng, wire.WatchRequest{}) {
		testkit.Equal(t, frames[0].Snapshot.Last, false)
		runs++
		cancel()
	}
	testkit.Equal(t, runs, 1)
}

// FuzzCursor damages a good cursor. Only one that the engine gave out may resume.
func FuzzCursor(f *testing.F) {
	eng := feedEngine(f, 0, "a", "b", "c")
	issued := []string{cursorAt(f, eng, 0), cursorAt(f, eng, 1), cursorAt(f, eng, 2), cursorAt(f, eng, 3)}
	f.Add(uint8(0), uint8(0), "")
	f.Add(uint8(0), uint8(0), "0")
	f.Add(uint8(0), uint8(1), "2")
	f.Add(uint8(0), uint8(1), "ffffffffffffffffff")
	f.Add(uint8(2), uint8(99), "\x00-\xff")
	f.Fuzz(func(t *testing.T, at, cut uint8, insert string) {
		good := issued[1]
		start := min(int(at), len(good))
		cursor := good[:start] + insert + good[min(start+int(cut), len(good)):]
		want := []string{"3 snapshot a b c"}
		if rev := slices.Index(issued, cursor); rev >= 0 {
			want = []string{"1 a joined", "2 b joined", "3 c joined"}[rev:]
		}
		testkit.Equal(t, briefFrames(wholeFeed(eng, wire.WatchRequest{Cursor: cursor})), want)
	})
}

func TestFeedGivesTheBadNewsThatASnapshotWouldHide(t *testing.T) {
	eng := feedEngine(t, 2)
	testkit.Must(t, eng.Observe(engine.Beat{ID: "job", Incarnation: 1}))
	testkit.Must(t, eng.Observe(engine.Beat{ID: "job", Incarnation: 2}))
	before := cursorAt(t, eng, 2)
	testkit.Must(t, eng.Observe(engine.Beat{ID: "job", Incarnation: 1, Goodbye: true, Error: "exit status 3"}))
	feedJoin(t, eng, "a", "b")

	frames := wholeFeed(eng, wire.WatchRequest{Cursor: before})
	testkit.Equal(t, briefFrames(frames), []string{"5 job failed", "5 snapshot a b job"})
	testkit.Equal(t, frames[0].Cursor, before)
	testkit.Equal(t, briefFrames(wholeFeed(eng, wire.WatchRequest{Cursor: before, IDs: []string{"b", "c"}})), []string{"5 snapshot b"})
}

func TestFrameOfTheLargestStreamStaysUnder256KiB(t *testing.T) {
	eng := feedEngine(t, 0, "a")
	text := func(i, size int) string { return fmt.Sprint(i, strings.Repeat("<", size))[:size] }
	b := engine.Beat{
		ID: text(0, 256), Activity: text(0, 256), Error: text(0, 256), Path: text(0, 64), Replies: true, Seq: 1,
		Labels: map[string]string{}, Gauges: map[string]float64{},
	}
	policy := map[string]string{}
	for i := range 16 {
		b.Labels[text(i, 64)], policy[text(16+i, 64)], b.Gauges[text(i, 64)] = text(i, 256), text(i, 256), -1.2345678901234567e-6
	}
	for i := range engine.MaxStalls {
		b.Stalls = append(b.Stalls, engine.Stall{Task: math.MaxUint64 - uint64(i), Activity: text(i, 256), Stack: text(i, engine.MaxStack), GivenUp: true})
	}
	testkit.Must(t, eng.Expect(b.ID, engine.WithInterval(time.Hour), engine.WithLabels(policy)))
	for range 20 {
		b.Incarnation++
		testkit.Must(t, eng.Observe(b))
		testkit.Must(t, eng.Cancel(b.ID, 0, text(0, 256)))
	}

	parts := wholeFeed(eng, wire.WatchRequest{})
	testkit.Equal(t, briefFrames(parts)[1:], []string{fmt.Sprint(eng.Rev(), " snapshot ", b.ID), fmt.Sprint(eng.Rev(), " snapshot a")})
	testkit.Equal(t, len(parts[1].Snapshot.Streams[0].Stalls), engine.MaxStalls)
	for _, f := range append(parts, wholeFeed(eng, wire.WatchRequest{SinceRev: new(eng.Rev() - 2)})...) {
		data, err := json.Marshal(f)
		testkit.Must(t, err)
		if len(data) >= 256<<10 {
			t.Fatalf("a frame has %d bytes", len(data))
		}
	}
}
