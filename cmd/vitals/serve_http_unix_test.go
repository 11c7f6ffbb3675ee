//go:build unix

package main

import (
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/vitals/vitals/internal/testkit"
)

func TestHTTPStopsOnSIGTERMWithStreamsOpen(t *testing.T) {
	cert, key := accessCertificate(t)
	for _, args := range [][]string{nil, {"--tls-cert", cert, "--tls-key", key}} {
		monitor := startServe(t, append(args, "--max-watchers=1")...)
		url, l := monitor.url("HTTP"), login{ca: cert}
		status, feed := accessOpen(t, l, "GET", url+"/v1/watch", "")
		testkit.Equal(t, status, 200)
		testkit.Contains(t, accessAsk(t, l, "GET", url+"/v1/watch", ""), "status 503", "the limit is 1")
		if addr, ok := strings.CutPrefix(url, "http://"); ok {
			slow, err := net.Dial("tcp", addr)
			testkit.Must(t, err)
			t.Cleanup(func() { _ = slow.Close() })
			fmt.Fprint(slow, "POST /v1/beats/w2 HTTP/1.1\r\nHost: localhost\r\nContent-Length: 2\r\n\r\n{")
		}

		// The monitor runs in this process, and has taken over the signal.
		testkit.Must(t, syscall.Kill(os.Getpid(), syscall.SIGTERM))
		testkit.Eventually(t, "the monitor ends", monitor.ended)
		testkit.Equal(t, monitor.code, 0)
		_, err := io.ReadAll(feed)
		testkit.Must(t, err) // it was ended, not cut off
	}
}
