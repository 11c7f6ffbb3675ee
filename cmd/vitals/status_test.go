package main

import (
	"compress/gzip"
	"encoding/json"
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/vitals/vitals/clocktest"
	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/internal/testkit"
)

// statusList returns what vitals status lists, as "id state".
func statusList(t *testing.T, args ...string) (list []string) {
	t.Helper()
	p := finish(t, append([]string{"status", "--json"}, args...)...)
	testkit.Equal(t, p.stderr.String(), "")
	var r struct{ Streams []engine.Stream }
	testkit.Must(t, json.Unmarshal([]byte(p.stdout.String()), &r))
	for _, s := range r.Streams {
		list = append(list, s.ID+" "+s.State.String())
	}
	return list
}

func TestStatusMergesReplicasBeforeItFilters(t *testing.T) {
	first := []engine.Beat{{ID: "bare"}, {ID: "gone"}, {ID: "numbered", Incarnation: 7, Seq: 1}}
	behind, behindAPI := watchMonitor(t, first...)
	ahead, aheadAPI := watchMonitor(t, first...)
	advance := func(d time.Duration) {
		behind.Config().Clock.(*clocktest.Clock).Advance(d)
		ahead.Config().Clock.(*clocktest.Clock).Advance(d)
	}
	advance(10 * time.Second)
	testkit.Must(t, ahead.Observe(engine.Beat{ID: "bare"}))
	testkit.Must(t, ahead.Observe(engine.Beat{ID: "numbered", Incarnation: 7, Seq: 2}))
	advance(6 * time.Second) // so the false deaths are more recent than the beats

	a, b := watchServer(t, behindAPI), watchServer(t, aheadAPI)
	testkit.Equal(t, statusList(t, "--state=dead", a), []string{"bare dead", "gone dead", "numbered dead"})
	testkit.Equal(t, statusList(t, "--state=dead", a, b), []string{"gone dead"})
	testkit.Equal(t, statusList(t, "--state=Alive, stuck", b, a), []string{"bare alive", "numbered alive"})
}

func TestClientsNameWhatStandsBetweenThemAndTheMonitor(t *testing.T) {
	zipped := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusBadGateway)
		z := gzip.NewWriter(w)
		fmt.Fprint(z, "<html>")
		_ = z.Close()
	})
	loginPage := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "<html>") })
	moved := http.RedirectHandler("https://127.0.0.1/vitals?key=hunter2", http.StatusMovedPermanently)
	for want, flags := range map[string][]string{
		"answered 502: Bad Gateway\n":                                        {watchServer(t, zipped)},
		"did not answer as a monitor does\n":                                 {watchServer(t, loginPage)},
		"answered 301: a redirect to https://127.0.0.1/vitals, which is not": {watchServer(t, moved)},
		"--tls-ca is for TLS, but http:// is clear text":                     {watchServer(t, loginPage), "--tls-ca=ca.pem"},
	} {
		for _, command := range [][]string{{"status"}, {"tune"}} {
			p := finish(t, append(command, flags...)...)
			testkit.Equal(t, p.code, 1)
			testkit.Contains(t, p.stderr.String(), want)
		}
	}
}
