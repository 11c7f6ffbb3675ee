package vitalsnats_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/internal/testkit"
	"github.com/vitals/vitals/transport"
	vitalsnats "github.com/vitals/vitals/transport/nats"
	"github.com/vitals/vitals/transport/nats/natstest"
	"github.com/vitals/vitals/transport/nats/store"
	"github.com/vitals/vitals/transport/web"
)

// documentedServer runs the configuration in docs/scaling.md, with the permissions for
// one bucket given for all four.
func documentedServer(t *testing.T, replace ...string) *natstest.Server {
	t.Helper()
	doc, err := os.ReadFile("../../docs/scaling.md")
	testkit.Must(t, err)
	conf := regexp.MustCompile("(?s)```conf(.*?)```").FindStringSubmatch(string(doc))[1]
	conf = regexp.MustCompile(`"(.*)0of4(.*)"`).ReplaceAllString(conf, `"${1}0of4$2", "${1}1of4$2", "${1}2of4$2", "${1}3of4$2"`)
	conf = strings.NewReplacer(append(replace, "$WORKER_PASSWORD", "pw", "$MONITOR_PASSWORD", "pw")...).Replace(conf)
	path := filepath.Join(t.TempDir(), "nats.conf")
	testkit.Must(t, os.WriteFile(path, []byte(conf), 0o600))
	return natstest.Start(t, func(o *server.Options) { testkit.Must(t, o.ProcessConfigFile(path)) })
}

// A member is a whole monitor of one partition, wired as the manual shows.
type member struct {
	*engine.Engine
	nc      *nats.Conn
	sub     *engine.Subscription
	handler http.Handler
}

func startMember(t *testing.T, srv *natstest.Server, name string, p vitalsnats.Partition) member {
	t.Helper()
	eng, nc := testkit.Engine(t, engine.Config{Interval: testkit.Patience}), srv.Connect(as("monitor"))
	st, err := store.Open(t.Context(), nc, eng, store.Config{Name: name, Bucket: "vitals-" + p.String(), Keep: p.Has})
	testkit.Must(t, err)
	rcv, err := vitalsnats.Receive(nc, eng, partition(t, p.Index, p.Count))
	testkit.Must(t, err)
	handler, err := web.NewHandler(eng, web.Config{})
	testkit.Must(t, err)
	t.Cleanup(func() {
		eng.Close()
		rcv.Close()
		handler.Close()
		testkit.Must(t, st.Close())
	})
	return member{eng, nc, eng.Subscribe(), handler}
}

func (m member) post(t *testing.T, beat string) {
	t.Helper()
	answer := httptest.NewRecorder()
	m.handler.ServeHTTP(answer, httptest.NewRequest(http.MethodPost, "http://127.0.0.1/v1/beats", strings.NewReader(beat)))
	testkit.Equal(t, fmt.Sprint(answer.Code, answer.Body), "204 ")
}

func homeOf(id string) vitalsnats.Partition {
	p := vitalsnats.Partition{Count: 4}
	for !p.Has(id) {
		p.Index++
	}
	return p
}

func TestAFailureAtAnyMonitorCountsOnceAtEachThatJudgesIt(t *testing.T) {
	t.Parallel()
	// The relay needs no permission that the store does not.
	srv, home := documentedServer(t, `"vitals.reply.>",`, ""), homeOf("job")
	leader, follower := startMember(t, srv, "a", home), startMember(t, srv, "b", home)
	elsewhere := startMember(t, srv, "c", vitalsnats.Partition{Index: (home.Index + 1) % 4, Count: 4})

	for i, entry := range []member{leader, follower, elsewhere} {
		entry.post(t, fmt.Sprintf(`{"id":"job","goodbye":true,"error":"night %d"}`, i))
	}
	elsewhere.post(t, `{"id":"job/last","goodbye":true}`)
	for _, m := range []member{leader, follower} {
		var failures []string
		for _, ev := range testkit.Await(t, m.sub, engine.CauseGoodbye) {
			if ev.Cause == engine.CauseFailed {
				failures = append(failures, ev.Error)
			}
		}
		slices.Sort(failures)
		testkit.Equal(t, failures, []string{"night 0", "night 1", "night 2"})
	}
	testkit.Equal(t, len(elsewhere.Streams()), 0)
	testkit.Must(t, errors.Join(leader.nc.LastError(), follower.nc.LastError(), elsewhere.nc.LastError()))
}

func TestTheDocumentedPermissionsLetAFollowerCancelAWorker(t *testing.T) {
	t.Parallel()
	srv, home := documentedServer(t), homeOf("billing-7")
	leader, follower := startMember(t, srv, "a", home), startMember(t, srv, "b", home)
	nc := srv.Connect(as("billing-7"))
	snd, err := vitalsnats.NewSender(nc, withReplies)
	testkit.Must(t, err)
	em, err := transport.NewEmitter(snd, transport.EmitterConfig{ID: "billing-7", Interval: sec / 20, StuckAfter: 2 * testkit.Patience})
	testkit.Must(t, err)

	ctx, cancel := context.WithTimeout(t.Context(), testkit.Patience)
	defer cancel()
	err = em.Do(ctx, "invoice 42", func(ctx context.Context, _ *transport.Task) error {
		testkit.Eventually(t, "the task has been heard of", func() bool { s, _ := follower.Stream("billing-7"); return s.Busy })
		testkit.Must(t, follower.Cancel("billing-7", 0, "requeued"))
		<-ctx.Done()
		return context.Cause(ctx)
	})
	testkit.ErrorIs(t, err, transport.ErrCancelled, "requeued")
	testkit.Must(t, errors.Join(em.Close(), nc.LastError(), leader.nc.LastError(), follower.nc.LastError()))

	_, err = nc.SubscribeSync("vitals.reply.billing-8")
	testkit.Must(t, errors.Join(err, nc.Flush()))
	testkit.ErrorIs(t, nc.LastError(), nats.ErrPermissionViolation)
}
