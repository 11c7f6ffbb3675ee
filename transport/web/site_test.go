package web_test

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/vitals/vitals/clocktest"
	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/internal/testkit"
	"github.com/vitals/vitals/transport/web"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A site is a handler on a real server, with an engine on fake time.
type site struct {
	t       *testing.T
	clk     *clocktest.Clock
	eng     *engine.Engine
	handler *web.Handler
	*httptest.Server
}

func newSite(t *testing.T, cfg web.Config) *site {
	t.Helper()
	return mountSite(t, cfg, func(h http.Handler) http.Handler { return h })
}

func mountSite(t *testing.T, cfg web.Config, mount func(http.Handler) http.Handler) *site {
	t.Helper()
	s := &site{t: t, clk: clocktest.New()}
	s.eng = testkit.Engine(t, engine.Config{Clock: s.clk, MaxStreams: 2000})
	var err error
	s.handler, err = web.NewHandler(s.eng, cfg)
	testkit.Must(t, err)
	s.Server = httptest.NewServer(mount(s.handler))
	s.Client().CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	t.Cleanup(s.Close)
	t.Cleanup(s.handler.Close)
	return s
}

// A siteAnswer is a response that has been read.
type siteAnswer struct {
	t      *testing.T
	status int
	header http.Header
	body   string
}

// request makes a request from a line such as "GET /", a body, and "Name: value" headers.
func (s *site) request(line, body string, headers ...string) *http.Request {
	s.t.Helper()
	method, path, _ := strings.Cut(line, " ")
	req, err := http.NewRequestWithContext(s.t.Context(), method, s.URL+path, strings.NewReader(body))
	testkit.Must(s.t, err)
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		req.Header.Set(name, value)
	}
	req.Host = req.Header.Get("Host")
	return req
}

func (s *site) send(req *http.Request) siteAnswer {
	s.t.Helper()
	resp, err := s.Client().Do(req)
	testkit.Must(s.t, err)
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	testkit.Must(s.t, err)
	return siteAnswer{s.t, resp.StatusCode, resp.Header, string(body)}
}

func (s *site) do(line, body string, headers ...string) siteAnswer {
	s.t.Helper()
	return s.send(s.request(line, body, headers...))
}

// is checks the status, and that the body or, of a refusal, its error has each of words.
func (a siteAnswer) is(status int, words ...string) siteAnswer {
	a.t.Helper()
	if a.status != status {
		a.t.Fatalf("got status %d, want %d: %s", a.status, status, a.body)
	}
	text := a.body
	if status >= http.StatusBadRequest {
		text = siteJSON[struct{ Error string }](a).Error
	}
	testkit.Contains(a.t, text, words...)
	return a
}

func siteJSON[T any](a siteAnswer) (body T) {
	a.t.Helper()
	testkit.Equal(a.t, a.header.Get("Content-Type"), "application/json")
	testkit.Must(a.t, json.Unmarshal([]byte(a.body), &body))
	return body
}

func siteIDs(streams []engine.Stream) (ids []string) {
	for _, s := range streams {
		ids = append(ids, s.ID)
	}
	return ids
}
