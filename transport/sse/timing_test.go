package sse_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/vitals/vitals/internal/testkit"
	"github.com/vitals/vitals/transport/sse"
)

// These tests run on the real clock in a bubble, where it is exact, and so over
// pipes, since a socket would hold the bubble's time still.

const pipeURL = "http://feed.invalid"

// pipeClient answers each request with what write writes, unless down is true.
func pipeClient(down func() bool, write func(ctx context.Context, w io.Writer)) *http.Client {
	return &http.Client{Transport: roundTripFunc(func(r *http.Request) (*http.Response, error) {
		if down() {
			return nil, errors.New("connection refused")
		}
		body, w := io.Pipe()
		context.AfterFunc(r.Context(), func() { w.CloseWithError(r.Context().Err()) })
		go func() {
			write(r.Context(), w)
			_ = w.Close()
		}()
		return &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {"text/event-stream"}}, Body: body}, nil
	})}
}

func TestCommentsAndSlowCallersAreNotSilence(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := pipeClient(func() bool { return false }, func(_ context.Context, w io.Writer) {
			for range 10 {
				time.Sleep(14 * time.Second)
				fmt.Fprint(w, ": ping\n")
			}
			fmt.Fprint(w, "data: a\n\n")
			fmt.Fprint(w, "data: b\n\n")
		})
		var got []string
		cfg := sse.FollowConfig{Client: client, OnRetry: func(err error, _ time.Duration) { t.Fatal(err) }}
		for ev, err := range sse.Follow(t.Context(), pipeURL, cfg) {
			testkit.Must(t, err)
			if got = append(got, ev.Data); len(got) == 2 {
				break
			}
			time.Sleep(time.Hour)
		}
		testkit.Equal(t, got, []string{"a", "b"})
	})
}

func TestFollowersOfARestartedServerAreSpreadOutYetAllLandSoon(t *testing.T) {
	const followers, crash = 1000, time.Second
	for _, outage := range []time.Duration{0, 10 * time.Second} {
		synctest.Test(t, func(t *testing.T) {
			start := time.Now()
			ctx, cancel := context.WithTimeout(t.Context(), crash+outage+3*time.Second+1)
			defer cancel()
			var mu sync.Mutex
			perTenth, landed := map[time.Duration]int{}, 0
			down := func() bool { return time.Since(start) >= crash && time.Since(start) < crash+outage }
			client := pipeClient(down, func(ctx context.Context, _ io.Writer) {
				if time.Since(start) < crash {
					time.Sleep(crash)
					return
				}
				mu.Lock()
				perTenth[time.Since(start).Truncate(100*time.Millisecond)]++
				landed++
				mu.Unlock()
				<-ctx.Done()
			})
			var wg sync.WaitGroup
			for range followers {
				wg.Go(func() {
					for _, err := range sse.Follow(ctx, pipeURL, sse.FollowConfig{Client: client}) {
						t.Error("a feed with no events yielded one, with error", err)
					}
				})
			}
			wg.Wait()
			synctest.Wait()

			testkit.Equal(t, landed, followers)
			for at, n := range perTenth {
				if n > followers/4 { // a mean of 133 and a deviation of 11
					t.Errorf("%d followers came back in the 100 ms after %v", n, at)
				}
			}
		})
	}
}
