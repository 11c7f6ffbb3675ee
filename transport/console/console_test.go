package console_test

import (
	"context"
	"flag"
	"io"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/spf13/cobra"
	"go.uber.org/goleak"

	"github.com/vitals/vitals/clocktest"
	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/internal/testkit"
	"github.com/vitals/vitals/transport"
	"github.com/vitals/vitals/transport/console"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func start(tb testing.TB, cfg console.Config) *console.Heartbeat {
	tb.Helper()
	hb, err := console.Start(cfg)
	testkit.Must(tb, err)
	tb.Cleanup(hb.Stop)
	return hb
}

// A command is a heartbeat on a fake clock.
type command struct {
	*console.Heartbeat
	*clocktest.Clock
	stdout, stderr testkit.Buffer
}

func startCommand(t *testing.T, cfg console.Config) *command {
	t.Helper()
	c := &command{Clock: clocktest.New()}
	cfg.Clock, cfg.Stdout, cfg.Stderr = c.Clock, &c.stdout, &c.stderr
	c.Heartbeat = start(t, cfg)
	return c
}

// slowWriter takes its time over each write.
type slowWriter struct {
	testkit.Buffer
	delay time.Duration
}

func (w *slowWriter) Write(p []byte) (int, error) {
	time.Sleep(w.delay)
	return w.Buffer.Write(p)
}

func TestEachIntervalShowsTheLatestStatus(t *testing.T) {
	c := startCommand(t, console.Config{Interval: 5 * time.Second})
	c.Advance(5*time.Second - 1)
	testkit.Equal(t, c.stderr.String(), "")
	c.Advance(1)
	c.Progress("overtaken")
	c.Progress("two\nlines \x1b[31mred\a")
	c.Progress("")
	c.Advance(10 * time.Second)
	testkit.Equal(t, c.stderr.String(), "[5s] running\n[10s] two lines red\ufffd\n[15s] two lines red\ufffd\n")
	testkit.Equal(t, c.stdout.String(), "")
}

func TestFractionsOfASecondAreExact(t *testing.T) {
	c := startCommand(t, console.Config{Interval: 570 * time.Millisecond})
	c.Advance(2 * time.Second)
	testkit.Equal(t, c.stderr.String(), "[0.57s] running\n[1.14s] running\n[1.71s] running\n")
}

func TestAFrozenCommandWritesOneLateLine(t *testing.T) {
	c := startCommand(t, console.Config{Interval: time.Minute})
	c.Pause(200 * time.Second)
	c.Advance(time.Minute)
	testkit.Equal(t, c.stderr.String(), "[200s] running\n[240s] running\n")
}

func TestSlowWritesCauseNoDrift(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := &slowWriter{delay: 300 * time.Millisecond}
		hb := start(t, console.Config{Interval: time.Second, Stderr: w})
		time.Sleep(1000*time.Second + 500*time.Millisecond)
		hb.Stop()
		testkit.Equal(t, strings.Count(w.String(), "\n"), 1000)
		testkit.Contains(t, w.String(), "[999s] running\n[1000s] running\n")
	})
}

func TestSilentUnlessAsked(t *testing.T) {
	for _, cfg := range []console.Config{{}, {Interval: time.Second, Quiet: true}} {
		c := startCommand(t, cfg)
		c.Progress("working")
		c.Advance(time.Minute)
		testkit.Equal(t, c.stdout.String()+c.stderr.String(), "")
	}
}

func TestJSONLinesGoToStdoutEvenWhenQuiet(t *testing.T) {
	c := startCommand(t, console.Config{Interval: time.Second, Quiet: true, JSONInterval: 500 * time.Millisecond})
	c.Advance(500 * time.Millisecond)
	c.Progress(`copy "a\b"`)
	c.Advance(500 * time.Millisecond)
	testkit.Equal(t, c.stdout.String(), `{"status":"running","heartbeat":true,"elapsed_ms":500,"step":"running"}
{"status":"running","heartbeat":true,"elapsed_ms":1000,"step":"copy \"a\\b\""}
`)
	testkit.Equal(t, c.stderr.String(), "")
}

func TestNothingIsPrintedAfterStopAsALineFallsDue(t *testing.T) {
	for i := range 300 {
		synctest.Test(t, func(t *testing.T) {
			w := &slowWriter{delay: 100 * time.Millisecond}
			hb := start(t, console.Config{Interval: time.Second, JSONInterval: time.Second, Stderr: w, Stdout: w})
			time.Sleep(time.Second + time.Duration(i%3-1)) // just before, at, and during the write
			hb.Stop()
			atStop := w.String()
			time.Sleep(time.Minute)
			testkit.Equal(t, w.String(), atStop)
		})
	}
}

func TestABlockedWriterHoldsUpNothingElse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		unread, stderr := io.Pipe()
		defer unread.Close() //nolint:errcheck // it cannot fail
		var stdout testkit.Buffer
		hb := start(t, console.Config{Interval: time.Second, Stderr: stderr, JSONInterval: time.Minute, Stdout: &stdout})
		time.Sleep(30 * time.Second)
		hb.Progress("unhindered")
		time.Sleep(31 * time.Second)
		testkit.Contains(t, stdout.String(), "unhindered")

		began := time.Now()
		hb.Stop()
		testkit.Equal(t, time.Since(began), time.Second)
	})
}

func TestProgressThroughAContextFromManyGoroutines(t *testing.T) {
	console.Progress(t.Context(), "nobody listens")
	c := startCommand(t, console.Config{Interval: time.Second})
	ctx := console.NewContext(t.Context(), c.Heartbeat)
	var workers sync.WaitGroup
	for range 8 {
		workers.Go(func() {
			for range 1000 {
				console.Progress(ctx, "busy")
			}
		})
	}
	c.Advance(9 * time.Second)
	workers.Wait()
	c.Advance(time.Second)
	testkit.Equal(t, strings.Count(c.stderr.String(), "\n"), 10)
	testkit.Contains(t, c.stderr.String(), "[10s] busy\n")
}

func TestProgressFeedsAnEmitter(t *testing.T) {
	clk := clocktest.New()
	eng := testkit.Engine(t, engine.Config{Clock: clk})
	link, err := transport.NewMemory(eng, transport.MemoryConfig{})
	testkit.Must(t, err)
	em, err := transport.NewEmitter(link, transport.EmitterConfig{ID: "migrate", Clock: clk})
	testkit.Must(t, err)
	hb := start(t, console.Config{Task: em.Begin("starting"), Clock: clk})

	for range 10 {
		hb.Progress("copying")
		clk.Advance(5 * time.Second)
	}
	s, _ := eng.Stream("migrate")
	testkit.Equal(t, s.State.String()+" "+s.Activity, "alive copying")
	clk.Advance(15 * time.Second)
	s, _ = eng.Stream("migrate")
	testkit.Equal(t, s.State, engine.Stuck)
	testkit.Must(t, em.Close())
}

func TestFlags(t *testing.T) {
	parsers := map[string]func(*console.Config, ...string) error{
		"flag": func(cfg *console.Config, args ...string) error {
			flags := flag.NewFlagSet("", flag.ContinueOnError)
			flags.SetOutput(io.Discard)
			cfg.AddFlags(flags)
			return flags.Parse(args)
		},
		"cobra": func(cfg *console.Config, args ...string) error {
			cmd := new(cobra.Command)
			cfg.AddFlags(cmd.PersistentFlags())
			return cmd.ParseFlags(args)
		},
	}
	for name, parse := range parsers {
		t.Run(name, func(t *testing.T) {
			cfg := console.Config{Interval: time.Minute}
			testkit.Must(t, parse(&cfg))
			testkit.Equal(t, cfg, console.Config{Interval: time.Minute})
			testkit.Must(t, parse(&cfg, "--heartbeat-interval", "0.5", "--quiet", "--heartbeat-ms=250"))
			testkit.Equal(t, cfg, console.Config{Interval: time.Second / 2, Quiet: true, JSONInterval: time.Second / 4})
			testkit.Contains(t, parse(&cfg, "--heartbeat-interval=-1").Error(), "heartbeat-interval", "negative")
			testkit.Contains(t, parse(&cfg, "--heartbeat-ms=1s").Error(), "heartbeat-ms", "milliseconds")
		})
	}
}

func TestAProgramCanKeepItsOwnQuiet(t *testing.T) {
	var cfg console.Config
	cmd := new(cobra.Command)
	cmd.Flags().BoolVarP(&cfg.Quiet, "quiet", "q", false, "say less")
	cfg.AddIntervalFlags(cmd.Flags())
	testkit.Must(t, cmd.ParseFlags([]string{"-q", "--heartbeat-interval=5s"}))
	testkit.Equal(t, cfg, console.Config{Interval: 5 * time.Second, Quiet: true})
}

func TestBadIntervalsAreRefused(t *testing.T) {
	_, err := console.Start(console.Config{Interval: 5})
	testkit.ErrorIs(t, err, engine.ErrConfig, "Interval 5ns", "1ms")
	_, err = console.Start(console.Config{JSONInterval: -time.Second})
	testkit.ErrorIs(t, err, engine.ErrConfig, "JSONInterval -1s")
}

func TestLinksNoTransportOrFlagLibrary(t *testing.T) {
	deps, err := exec.CommandContext(t.Context(), "go", "list", "-deps", ".").Output()
	testkit.Must(t, err)
	testkit.Contains(t, string(deps), "benbjohnson/clock")
	for _, name := range []string{"nats", "grpc", "protobuf", "cobra", "pflag", "net/http"} {
		if strings.Contains(string(deps), name) {
			t.Errorf("the package links %s", name)
		}
	}
}

func BenchmarkProgress(b *testing.B) {
	ctx := console.NewContext(context.Background(), start(b, console.Config{Interval: time.Second, Stderr: io.Discard}))
	b.ReportAllocs()
	for b.Loop() {
		console.Progress(ctx, "copying")
	}
}
