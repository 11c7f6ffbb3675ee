package web

import (
	"context"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/vitals/vitals/clocktest"
	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/internal/testkit"
	"github.com/vitals/vitals/transport/internal/watch"
	"github.com/vitals/vitals/transport/sse"
	"github.com/vitals/vitals/transport/wire"
)

// watchHandler serves an engine in which a, of owner x, and b, of owner y, have joined.
func watchHandler(t *testing.T) (*engine.Engine, *Handler) {
	t.Helper()
	eng := testkit.Engine(t, engine.Config{Clock: clocktest.New()})
	testkit.Must(t, eng.Observe(engine.Beat{ID: "a", Labels: map[string]string{"owner": "x"}}))
	testkit.Must(t, eng.Observe(engine.Beat{ID: "b", Labels: map[string]string{"owner": "y"}}))
	h, err := NewHandler(eng, Config{})
	testkit.Must(t, err)
	t.Cleanup(h.Close)
	return eng, h
}

func TestWatchParameters(t *testing.T) {
	eng, h := watchHandler(t)
	srv := httptest.NewServer(h)
	defer srv.Close()
	start, _ := watch.FirstCursor(eng, wire.WatchRequest{SinceRev: new(uint64(0))})
	afterA, _ := watch.FirstCursor(eng, wire.WatchRequest{SinceRev: new(uint64(1))})

	for _, c := range []struct{ query, lastEventID, want string }{
		{"", "", "snapshot a b"},
		{"as=&since_rev=&cursor=", "", "snapshot a b"},
		{"as=y", "", "snapshot b"},
		{"id=b&id=c", "", "snapshot b"},
		{"since_rev=0&id=c&id=b", "", "b joined"},
		{"snapshot=false", "", "snapshot"},
		{"since_rev=0", "", "a joined"},
		{"since_rev=0&as=y", "", "b joined"},
		{"since_rev=9", "", "snapshot a b"},
		{"since_rev=0&cursor=" + afterA, "", "b joined"},
		{"cursor=" + start, afterA, "b joined"},
		{"since_rev=0", "garbled", "snapshot a b"},
		{"since_rev=-1", "", `400 Bad Request: "since_rev \"-1\" must be a revision, such as 0 or 42"`},
		{"snapshot=no", "", `400 Bad Request: "snapshot \"no\" must be true or false"`},
		{"as=x&as=y", "", `400 Bad Request: "parameter \"as\" must be given once"`},
		{"owner=x", "", `400 Bad Request: "unknown parameter \"owner\": want as, id, since_rev, cursor or snapshot"`},
	} {
		ctx, cancel := context.WithTimeout(t.Context(), testkit.Patience)
		got := ""
		for frame, err := range sse.Watch(ctx, srv.URL+"/v1/watch?"+c.query, sse.FollowConfig{Cursor: c.lastEventID}) {
			switch {
			case err != nil:
				testkit.ErrorIs(t, err, sse.ErrRefused, c.want)
				got = c.want
			case frame.Event != nil:
				got = frame.Event.Stream.ID + " " + frame.Event.Cause.String()
			default:
				got = "snapshot"
				for _, s := range frame.Snapshot.Streams {
					got += " " + s.ID
				}
			}
			break
		}
		cancel()
		testkit.Equal(t, c.query+": "+got, c.query+": "+c.want)
	}
}

func TestWatchOutlivesServerTimeoutsAndEndsWithTheEngine(t *testing.T) {
	const timeout = 300 * time.Millisecond
	eng, h := watchHandler(t)
	srv := httptest.NewUnstartedServer(h)
	srv.Config = &http.Server{Handler: h, ReadHeaderTimeout: testkit.Patience, ReadTimeout: timeout, WriteTimeout: timeout}
	srv.Start()
	defer srv.Close()

	ctx, cancel := context.WithTimeout(t.Context(), testkit.Patience)
	defer cancel()
	var got []string
	cfg := sse.FollowConfig{OnRetry: func(err error, _ time.Duration) {
		testkit.Contains(t, err.Error(), "the server ended the feed")
		got = append(got, "end")
		cancel()
	}}
	for frame, err := range sse.Watch(ctx, srv.URL+"/v1/watch", cfg) {
		testkit.Must(t, err)
		if frame.Snapshot != nil {
			time.Sleep(2 * timeout)
			testkit.Must(t, eng.Observe(engine.Beat{ID: "late"}))
		} else {
			got = append(got, frame.Event.Stream.ID)
			eng.Close()
		}
	}
	testkit.Equal(t, got, []string{"late", "end"})
}
