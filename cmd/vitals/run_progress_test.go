//go:build unix

package main

import (
	"runtime"
	"syscall"
	"testing"
	"time"

	"github.com/vitals/vitals/internal/testkit"
)

// runSpin uses the CPU and writes nothing.
const runSpin = "while :; do :; done"

func TestRunTakesSilentWorkForProgress(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux tells of children that have ended")
	}
	t.Parallel()
	for name, script := range map[string]string{
		"computing":                     runSpin,
		"writing":                       `while :; do printf %20000s x >/dev/null; sleep 0.1; done`,
		"in brief children":             `while :; do sh -c 'i=0; while [ $((i+=1)) -lt 40000 ]; do :; done'; done`,
		"in a process group of its own": `trap 'kill $!' TERM; timeout 60 sh -c '` + runSpin + `' & wait`,
	} {
		t.Run(name, func(t *testing.T) {
			p := runScript(t, "--quiet --kill-stuck --stuck-after=1.5 --timeout=2.2", script).start().exits(124)
			testkit.Equal(t, p.stderr.String(), "vitals: sh: timed out after 2.2s\n")
		})
	}
}

func TestRunKillsWhatIsStuckOnRequest(t *testing.T) {
	var all []*runProcess
	for script, flags := range map[string]string{
		"sleep 60": "",
		"until [ -e /no/such/file ]; do date >/dev/null; sleep 0.1; done": "",
		runSpin: " --progress=output",
	} {
		all = append(all, runScript(t, "--quiet --kill-stuck --stuck-after=1"+flags, script).start())
	}
	t.Parallel()
	for _, p := range all {
		testkit.Equal(t, p.exits(124).stderr.String(), "vitals: sh: stuck: no progress for 1s\n")
	}
}

func TestRunTakesOutputOnEitherStreamForProgress(t *testing.T) {
	const script = `say() { for i in 1 2 3 4 5 6 7 8; do echo $i; sleep 0.4; done; }; say; say >&2`
	runScript(t, "--quiet --kill-stuck --stuck-after=2.5 --progress=output", script).meanwhile().exits(0)
}

func TestRunDoesNotKillAJobForHavingBeenSuspended(t *testing.T) {
	p := runScript(t, "--kill-stuck --stuck-after=3", `echo pid=$$; read x; sleep 0.3`)
	stdin := p.stdin()
	p.start().pid()
	testkit.Must(t, p.Process.Signal(syscall.SIGSTOP))
	resume := time.After(4 * time.Second)
	t.Parallel()
	<-resume
	testkit.Must(t, stdin.Close())
	testkit.Must(t, p.Process.Signal(syscall.SIGCONT))
	p.exits(0)
}

func TestRunTellsTheMonitorOfSilentWork(t *testing.T) {
	t.Parallel()
	m := startRunMonitor(t, "", "--heartbeat-interval=0.05", "--heartbeat-timeout-seconds=60")
	p := runScript(t, "--id=job --stuck-after=0.5 --token="+runToken+" --to="+m.url("HTTP"), "read x; "+runSpin)
	stdin := p.stdin()
	p.start()
	m.await(t, "job", "stuck")
	testkit.Must(t, stdin.Close())
	m.logged(`msg=recovered .*id=job`)
}
