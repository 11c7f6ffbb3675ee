//go:build unix

package console_test

import (
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/vitals/vitals/clocktest"
	"github.com/vitals/vitals/internal/testkit"
	"github.com/vitals/vitals/transport/console"
)

func TestLinesAreSkippedWhileAPipeIsFull(t *testing.T) {
	r, w, err := os.Pipe()
	testkit.Must(t, err)
	clk := clocktest.New()
	hb := start(t, console.Config{Interval: time.Second, Stderr: w, Clock: clk})
	hb.Progress(strings.Repeat("x", 250))
	clk.Advance(5000 * time.Second)
	hb.Stop()
	goleak.VerifyNone(t) // no write is left waiting for room

	testkit.Must(t, w.Close())
	text, err := io.ReadAll(r)
	testkit.Must(t, err)
	testkit.Must(t, r.Close())
	if lines := strings.Count(string(text), "x\n"); lines == 0 || lines == 5000 || text[len(text)-1] != '\n' {
		t.Fatalf("the pipe holds %d lines in %d bytes", lines, len(text))
	}
}

func TestAClosedPipeRaisesNoSIGPIPE(t *testing.T) {
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, syscall.SIGPIPE, syscall.SIGWINCH)
	defer signal.Stop(signals)
	r, w, err := os.Pipe()
	testkit.Must(t, err)
	testkit.Must(t, r.Close())

	clk := clocktest.New()
	start(t, console.Config{Interval: time.Second, Stderr: w, Clock: clk})
	clk.Advance(time.Second)
	testkit.Must(t, w.Close())
	testkit.Must(t, syscall.Kill(os.Getpid(), syscall.SIGWINCH)) // would come second
	testkit.Equal(t, <-signals, os.Signal(syscall.SIGWINCH))
}
