//go:build unix

package sse_test

import (
	"compress/gzip"
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/vitals/vitals/clocktest"
	"github.com/vitals/vitals/internal/testkit"
	"github.com/vitals/vitals/transport/sse"
)

// nginxConfig is a plain proxy_pass, with buffering left on, that compresses everything.
const nginxConfig = `daemon off;
master_process off;
pid nginx.pid;
events {}
http {
	access_log off;
	client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp; uwsgi_temp_path tmp; scgi_temp_path tmp;
	gzip on; gzip_types *; gzip_proxied any; gzip_min_length 1;
	server {
		listen unix:%s;
		location / { proxy_pass %s; }
	}
}`

// behindNginx returns a client whose every request goes through nginx to upstream.
func behindNginx(t *testing.T, upstream string) *http.Client {
	t.Helper()
	program, err := exec.LookPath("nginx")
	if err != nil {
		program, err = exec.LookPath("/usr/sbin/nginx") // where Debian puts it, off a user's PATH
	}
	if err != nil && os.Getenv("VITALS_REQUIRE_TOOLS") == "" {
		t.Skip("nginx is not installed")
	}
	testkit.Must(t, err)

	dir := t.TempDir()
	socket, config := filepath.Join(dir, "s"), filepath.Join(dir, "nginx.conf")
	testkit.Must(t, os.WriteFile(config, fmt.Appendf(nil, nginxConfig, socket, upstream), 0o600))
	cmd := exec.CommandContext(t.Context(), program, "-p", dir, "-c", config, "-e", "stderr")
	cmd.Stderr = t.Output()
	testkit.Must(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // it has been killed

	dial := func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", socket)
	}
	testkit.Eventually(t, "nginx listens", func() bool {
		c, err := dial(t.Context(), "", "")
		return err == nil && c.Close() == nil
	})
	return &http.Client{Transport: &http.Transport{DialContext: dial}}
}

// The name is short because it is part of a socket's path.
func TestNginxGzip(t *testing.T) {
	// Nothing more is written until a frame has arrived, so one that nginx held
	// back would never come.
	clk := clocktest.New()
	handler, opened := feeds(t, sse.WriterConfig{Clock: clk})
	srv := serve(t, handler)
	client := behindNginx(t, srv.URL)

	t.Run("each frame arrives at once", func(t *testing.T) {
		header, body := get(t, client, srv.URL, "Accept-Encoding", "gzip")
		testkit.Equal(t, header.Get("Content-Encoding"), "gzip")
		f := take(t, opened)
		testkit.Must(t, f.Send(sse.Event{Data: "first"}))
		unzipped, err := gzip.NewReader(body)
		testkit.Must(t, err)
		next := independently(t, unzipped)
		testkit.Equal(t, next().Data, "first")
		for i := range 5 {
			clk.Advance(5 * time.Second)
			testkit.Equal(t, next().Name, sse.Heartbeat)
			testkit.Must(t, f.Send(sse.Event{Data: fmt.Sprint(i)}))
			testkit.Equal(t, next().Data, fmt.Sprint(i))
		}
	})

	t.Run("a follower waits out a bad gateway", func(t *testing.T) {
		r := read(t, sse.Follow, srv.URL, sse.FollowConfig{Client: client, Clock: clk})
		f := take(t, opened)
		testkit.Must(t, f.Send(sse.Event{Data: "a", ID: "1"}))
		testkit.Equal(t, take(t, r.got).Data, "a")

		testkit.Must(t, srv.Listener.Close())
		f.Close()
		clk.Advance(take(t, r.retries).wait)
		testkit.Contains(t, take(t, r.retries).err.Error(), "502 Bad Gateway")
	})
}
