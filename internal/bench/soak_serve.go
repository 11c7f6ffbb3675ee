package main

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"maps"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/shirou/gopsutil/v4/process"

	"github.com/vitals/vitals/engine"
)

// A served is a vitals serve in a process of its own.
type served struct {
	cmd              *exec.Cmd
	dir              string
	natsURL, httpURL string
	log              serveLog
	peakRSS          atomic.Uint64 // of ten samples a second
	stop             func()
}

// startServe builds the command, and runs it on loopback with its default store.
func startServe(interval time.Duration) *served {
	s := &served{dir: must(os.MkdirTemp("", "soak")), log: serveLog{deaths: map[string]time.Time{}, blindSince: map[string]time.Time{}}}
	ctx, cancel := context.WithCancel(context.Background())
	root := must(exec.CommandContext(ctx, "go", "list", "-m", "-f", "{{.Dir}}", "github.com/vitals/vitals").Output())
	program := filepath.Join(s.dir, "vitals.exe") // Windows needs the suffix, and the others ignore it
	build := exec.CommandContext(ctx, "go", "build", "-o", program, "./cmd/vitals")
	build.Dir, build.Stderr = strings.TrimSpace(string(root)), os.Stderr
	check(build.Run())

	s.cmd = exec.CommandContext(ctx, program, "serve", "--http", "127.0.0.1:0", "--nats-listen", "127.0.0.1:0",
		"--data-dir", filepath.Join(s.dir, "data"), "--heartbeat-interval", interval.String())
	// The user's own settings could have it page someone for each crash.
	s.cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "VITALS_") })
	lines := bufio.NewScanner(must(s.cmd.StderrPipe()))
	check(s.cmd.Start())
	s.awaitReady(lines)

	var wg sync.WaitGroup
	wg.Go(func() {
		for lines.Scan() {
			s.log.read(lines.Text())
		}
		if ctx.Err() == nil {
			log.Panic("vitals serve has ended: ", lines.Err())
		}
	})
	wg.Go(func() {
		for p := must(process.NewProcess(int32(s.pid()))); ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
			if m, err := p.MemoryInfo(); err == nil {
				s.peakRSS.Store(max(s.peakRSS.Load(), m.RSS))
			}
		}
	})
	s.stop = func() {
		cancel()
		wg.Wait()
		_ = s.cmd.Wait() // it says that the process was killed
		check(os.RemoveAll(s.dir))
	}
	return s
}

func (s *served) awaitReady(lines *bufio.Scanner) {
	var said []string
	for lines.Scan() {
		said = append(said, lines.Text())
		switch f := fields(lines.Text()); f["msg"] {
		case `"serving NATS"`:
			s.natsURL = f["url"]
		case `"serving HTTP"`:
			s.httpURL = f["url"]
		case "ready":
			return
		}
	}
	log.Panic("vitals serve did not start:\n", strings.Join(said, "\n"))
}

func (s *served) pid() int { return s.cmd.Process.Pid }

func (s *served) stats() (stats engine.Stats) {
	resp := must(http.DefaultClient.Do(must(http.NewRequestWithContext(context.Background(), http.MethodGet, s.httpURL+"/v1/stats", nil)))) //nolint:bodyclose // the linter cannot see through must
	defer resp.Body.Close()
	body := must(io.ReadAll(resp.Body))
	if resp.StatusCode != http.StatusOK {
		log.Panicf("/v1/stats: %s: %s", resp.Status, body)
	}
	check(json.Unmarshal(body, &stats))
	return stats
}

func (s *served) diskSize() (bytes float64) {
	for _, entry := range must(os.ReadDir(filepath.Join(s.dir, "data"))) {
		bytes += float64(must(entry.Info()).Size())
	}
	return bytes
}

// A serveLog is what the monitor's log has said. Unlike a feed, reading it adds
// nothing to the monitor's work.
type serveLog struct {
	mu         sync.Mutex
	deaths     map[string]time.Time // when each id's first was read
	blindSince map[string]time.Time // by source
	blind      time.Duration        // summed over the sources
	echoed     int
}

var logField = regexp.MustCompile(`(\w+)=("(?:[^"\\]|\\.)*"|\S*)`)

// fields returns the values of a line of the log, with any quotes left on.
func fields(line string) map[string]string {
	f := map[string]string{}
	for _, m := range logField.FindAllStringSubmatch(line, -1) {
		f[m[1]] = m[2]
	}
	return f
}

func (l *serveLog) read(line string) {
	const mostEchoed = 20
	now, f := time.Now(), fields(line)
	l.mu.Lock()
	defer l.mu.Unlock()
	if f["state"] == engine.Dead.String() {
		if _, known := l.deaths[f["id"]]; !known {
			l.deaths[f["id"]] = now
		}
		return
	}
	switch since, blind := l.blindSince[f["source"]]; {
	case !blind && f["msg"] == engine.CauseBlind.String():
		l.blindSince[f["source"]] = must(time.Parse(time.RFC3339, f["time"]))
	case blind && f["msg"] == engine.CauseSighted.String():
		l.blind += must(time.Parse(time.RFC3339, f["time"])).Sub(since)
		delete(l.blindSince, f["source"])
	}
	if f["level"] != "INFO" && l.echoed < mostEchoed {
		l.echoed++
		fmt.Fprintln(os.Stderr, "  monitor:", line)
	}
}

// unreported counts the crashed workers that have not been reported dead.
func (l *serveLog) unreported(crashes map[string]time.Time) (n int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for id := range crashes {
		if _, dead := l.deaths[id]; !dead {
			n++
		}
	}
	return n
}

// tally returns the deaths and the blind time so far.
func (l *serveLog) tally() (deaths map[string]time.Time, blind time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	blind = l.blind
	for _, since := range l.blindSince {
		blind += time.Since(since)
	}
	return maps.Clone(l.deaths), blind
}
