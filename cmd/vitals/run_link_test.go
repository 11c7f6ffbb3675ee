//go:build unix

package main

import (
	"fmt"
	"io"
	"testing"
	"time"

	"github.com/vitals/vitals/internal/testkit"
)

func TestRunDoesNotWaitForAMonitorThatRefuses(t *testing.T) {
	t.Parallel()
	m := startRunMonitor(t, "")
	urls := m.urls()
	var all []*runProcess
	var inputs []io.Closer
	for i, to := range urls {
		p := runScript(t, fmt.Sprintf("--quiet --token=%s --id=job%d --to=%s", runToken, i, to), "read x; exit 3")
		all, inputs = append(all, p), append(inputs, p.stdin())
		p.start()
		m.await(t, fmt.Sprint("job", i), "alive")
	}
	m.stop()
	began := time.Now()
	for i, to := range urls {
		testkit.Must(t, inputs[i].Close())
		all = append(all, runScript(t, "--to="+to, "exit 3").start())
	}
	for _, p := range all {
		testkit.Contains(t, p.exits(3).stderr.String(), "could not report the command's end")
	}
	testkit.Equal(t, time.Since(began) < runPatience, true)
}
