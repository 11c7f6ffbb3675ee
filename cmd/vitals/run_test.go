//go:build unix

package main

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/vitals/vitals/internal/testkit"
)

// vitals run takes over its process's signals and children, so its tests start the
// test binary again, as the command.
func init() {
	if os.Getenv("TEST_AS_VITALS") != "" {
		main()
	}
}

// runEnv makes $SELF the vitals command.
func runEnv(t *testing.T) (self string, env []string) {
	t.Helper()
	self, err := os.Executable()
	testkit.Must(t, err)
	return self, append(os.Environ(), "TEST_AS_VITALS=1", "SELF="+self, "GORACE=atexit_sleep_ms=0")
}

// A runProcess is vitals run in a process of its own, with no terminal.
type runProcess struct {
	*exec.Cmd
	t              *testing.T
	stdout, stderr testkit.Buffer
	done           chan struct{}
}

// runScript prepares to run a shell script. The flags are separated by spaces.
func runScript(t *testing.T, flags, script string) *runProcess {
	t.Helper()
	return runArgs(t, append(strings.Fields(flags), "--", "sh", "-c", script)...)
}

func runArgs(t *testing.T, args ...string) *runProcess {
	t.Helper()
	self, env := runEnv(t)
	p := &runProcess{Cmd: exec.Command(self, append([]string{"run"}, args...)...), t: t, done: make(chan struct{})}
	p.Env, p.Stdout, p.Stderr = env, &p.stdout, &p.stderr
	p.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	return p
}

func (p *runProcess) start() *runProcess {
	p.t.Helper()
	testkit.Must(p.t, p.Start())
	go func() {
		defer close(p.done)
		_ = p.Wait() // the tests look at the code
	}()
	p.t.Cleanup(func() {
		_ = p.Process.Kill()
		<-p.done
	})
	return p
}

// meanwhile starts a process that spends its time in real waits, and makes the test
// parallel only then, so that the waits hold none of the few parallel slots.
func (p *runProcess) meanwhile() *runProcess {
	p.t.Helper()
	p.start().t.Parallel()
	return p
}

// exits waits for the end, and checks the exit code.
func (p *runProcess) exits(code int) *runProcess {
	p.t.Helper()
	select {
	case <-p.done:
	case <-time.After(testkit.Patience):
		p.t.Fatalf("still running; stderr:\n%s", p.stderr.String())
	}
	if got := p.ProcessState.ExitCode(); got != code {
		p.t.Fatalf("exit code %d, want %d; stderr:\n%s", got, code, p.stderr.String())
	}
	return p
}

// stdin returns the command's input, which a script can wait on with read.
func (p *runProcess) stdin() io.WriteCloser {
	p.t.Helper()
	w, err := p.StdinPipe()
	testkit.Must(p.t, err)
	return w
}

// runAwait waits for output to match pattern, and returns the match's last group.
func runAwait(t *testing.T, output *testkit.Buffer, pattern string) string {
	t.Helper()
	re := regexp.MustCompile(pattern)
	var match []string
	defer func() {
		if match == nil {
			t.Logf("the output was:\n%s", output.String())
		}
	}()
	testkit.Eventually(t, "the output has "+pattern, func() bool {
		match = re.FindStringSubmatch(output.String())
		return match != nil
	})
	return match[len(match)-1]
}

// pid returns the one that the script has printed as pid=N.
func (p *runProcess) pid() int {
	p.t.Helper()
	pid, err := strconv.Atoi(runAwait(p.t, &p.stdout, `pid=(\d+)\n`))
	testkit.Must(p.t, err)
	return pid
}

func runGone(pid int) bool { return errors.Is(syscall.Kill(pid, 0), syscall.ESRCH) }

func runPipe(t *testing.T) (r, w *os.File) {
	t.Helper()
	r, w, err := os.Pipe()
	testkit.Must(t, err)
	t.Cleanup(func() { _, _ = r.Close(), w.Close() })
	return r, w
}

// It is not parallel, since each of its thousands of reads would wait behind the other tests.
func TestRunPassesHugeBinaryStreamsInConstantMemory(t *testing.T) {
	peak := func(size int64) int64 {
		sent, got := sha256.New(), sha256.New()
		p := runScript(t, "--heartbeat-interval=0.01", `cat; cat /proc/$PPID/status >&2; exit 0`)
		p.Stdin, p.Stdout = io.TeeReader(io.LimitReader(rand.NewChaCha8([32]byte{}), size), sent), got
		p.start().exits(0)
		testkit.Equal(t, got.Sum(nil), sent.Sum(nil))
		if runtime.GOOS != "linux" {
			return 0
		}
		kB, err := strconv.ParseInt(runAwait(t, &p.stderr, `VmHWM:\s*(\d+)`), 10, 64)
		testkit.Must(t, err)
		return kB << 10
	}
	if small, huge := peak(1<<10), peak(96<<20); huge-small > 32<<20 {
		t.Fatalf("peak memory grew from %d to %d bytes", small, huge)
	}
}

func TestRunShowsTheLastLineOfEitherStreamOnRequest(t *testing.T) {
	t.Parallel()
	p := runScript(t, "--heartbeat-interval=0.02 --status-from=stdout", `read x; echo one; read x; echo two >&2; read x; exit 7`)
	stdin := p.stdin()
	p.start()
	for _, status := range []string{"running", "one", "two"} {
		runAwait(t, &p.stderr, `(?m)^\[[\d.]+s\] `+status+`$`)
		fmt.Fprintln(stdin)
	}
	testkit.Equal(t, p.exits(7).stdout.String(), "one\n")
}

func TestRunTakesStdoutForTheStatusOnlyIfItGoesWhereStderrGoes(t *testing.T) {
	t.Parallel()
	const flags, script = "--heartbeat-interval=0.02", `echo fetching >&2; echo hunter2; read x`
	p := runScript(t, flags, script)
	p.stdin()
	runAwait(t, &p.start().stdout, "hunter2")
	seen := strings.Count(p.stderr.String(), "s] fetching")
	testkit.Eventually(t, "more heartbeats come", func() bool { return strings.Count(p.stderr.String(), "s] fetching") > seen+2 })
	testkit.Equal(t, strings.Contains(p.stderr.String(), "hunter2"), false)

	p = runScript(t, flags, script)
	p.Stderr = p.Stdout
	p.stdin()
	runAwait(t, &p.start().stdout, `s\] hunter2`)
}

func TestRunBreaksAnUnfinishedLineOffATerminal(t *testing.T) {
	t.Parallel()
	p := runScript(t, "--heartbeat-interval=0.02", `printf 'test_slow ... ' >&2; read x; echo ok >&2`)
	stdin := p.stdin()
	runAwait(t, &p.start().stderr, `(?m)^test_slow \.\.\. \n(\[[\d.]+s\] .*\n){3}`)
	fmt.Fprintln(stdin)
	runAwait(t, &p.exits(0).stderr, `(?m)^ok$`)
}

func TestRunKeepsTheOrderOfMergedStreams(t *testing.T) {
	t.Parallel()
	p := runScript(t, "--heartbeat-interval=1h", `i=0; while [ $((i+=1)) -le 200 ]; do echo out; echo err >&2; done`)
	p.Stderr = p.Stdout
	testkit.Equal(t, p.start().exits(0).stdout.String(), strings.Repeat("out\nerr\n", 200))
}

func TestRunQuietAddsNothing(t *testing.T) {
	t.Parallel()
	p := runScript(t, "--quiet --heartbeat-interval=1ms", `printf out; printf err >&2; sleep 0.05; exit 3`).start().exits(3)
	testkit.Equal(t, p.stdout.String()+" "+p.stderr.String(), "out err")
}

func TestRunExitCodes(t *testing.T) {
	t.Parallel()
	text := filepath.Join(t.TempDir(), "text")
	testkit.Must(t, os.WriteFile(text, nil, 0o600))
	script, foreign := text+".sh", text+".exe"
	testkit.Must(t, os.WriteFile(script, []byte(`echo "no #! for $1" >&2; exit 5`), 0o700))
	testkit.Must(t, os.WriteFile(foreign, []byte("\x7fELF\x00"), 0o700))
	for _, tc := range []struct {
		args   []string
		code   int
		stderr string
	}{
		{[]string{"sh", "-c", "exit 255", "--quiet"}, 255, ""},
		{[]string{"sh", "-c", "kill -KILL $$"}, 137, ""},
		{[]string{"no-such-program"}, 127, "vitals: no-such-program: cannot be run: executable file not found in $PATH\n"},
		{[]string{text + "2"}, 127, "vitals: " + text + "2: cannot be run: no such file or directory\n"},
		{[]string{text}, 126, "vitals: " + text + ": cannot be run: permission denied\n"},
		{[]string{script, "a b"}, 5, "no #! for a b\n"},
		{[]string{foreign}, 126, "vitals: " + foreign + ": cannot be run: exec format error\n"},
		{[]string{"--timeout=1d", "true"}, 0, ""},
		{nil, 1, "vitals: run needs a command, as in: vitals run -- make test\n"},
	} {
		testkit.Equal(t, runArgs(t, tc.args...).start().exits(tc.code).stderr.String(), tc.stderr)
	}
}

func TestRunPassesSignalsOn(t *testing.T) {
	t.Parallel()
	for name, sig := range map[string]syscall.Signal{"TERM": syscall.SIGTERM, "QUIT": syscall.SIGQUIT, "USR1": syscall.SIGUSR1} {
		p := runScript(t, "", `trap 'echo caught; exit 9' `+name+`; echo pid=$$; read x`)
		p.stdin()
		p.start().pid()
		testkit.Eventually(t, "it is caught", func() bool { // a shell can miss one just before it reads
			_ = p.Process.Signal(sig)
			return strings.Contains(p.stdout.String(), "caught")
		})
		p.exits(9)
	}

	p := runScript(t, "", `sh -c 'echo pid=$$; exec sleep 60' & wait`).start()
	grandchild := p.pid()
	testkit.Must(t, p.Process.Signal(syscall.SIGTERM))
	p.exits(143)
	testkit.Equal(t, runGone(grandchild), true)
}

func TestRunLeavesAnIgnoredHangupIgnored(t *testing.T) {
	t.Parallel()
	p := runScript(t, "", `trap '' HUP; exec "$SELF" run -- sh -c 'kill -HUP $PPID $$; echo survived'`)
	testkit.Equal(t, p.start().exits(0).stdout.String(), "survived\n")
}

func TestRunTimeoutEndsTheGroupPolitelyFirst(t *testing.T) {
	p := runScript(t, "--timeout=3 --kill-after=1", `
		trap '' TERM; sleep 60 & echo pid=$!
		trap 'echo asked; exit 0' TERM; wait`).meanwhile().exits(124)
	testkit.Contains(t, p.stdout.String(), "asked")
	testkit.Equal(t, p.stderr.String(), "vitals: sh: timed out after 3s\n")
	testkit.Equal(t, runGone(p.pid()), true)
}

func TestRunTimeoutEndsAStoppedCommand(t *testing.T) {
	runScript(t, "--timeout=0.2 --kill-after=1h", `kill -STOP $$`).meanwhile().exits(124)
}

func TestRunTimeoutHoldsWhenNothingReadsTheOutput(t *testing.T) {
	p := runScript(t, "--timeout=0.2 --heartbeat-interval=0.01", `yes`)
	_, unread := runPipe(t)
	p.Stdout, p.Stderr = unread, unread
	p.meanwhile().exits(124)
}

func TestRunLeavesBackgroundProcessesAloneWithTheirOutput(t *testing.T) {
	t.Parallel()
	p := runScript(t, "", `exec 3<&0; nohup sh -c 'read x <&3; echo late; echo later >&2' & exit 4`)
	stdin, goOn := runPipe(t)
	stdout, w := runPipe(t)
	stderr, w2 := runPipe(t)
	p.Stdin, p.Stdout, p.Stderr = stdin, w, w2
	p.start().exits(4)
	testkit.Must(t, errors.Join(w.Close(), w2.Close(), goOn.Close()))
	for r, want := range map[*os.File]string{stdout: "late\n", stderr: "later\n"} {
		got, err := io.ReadAll(r)
		testkit.Must(t, err)
		testkit.Equal(t, string(got), want)
	}
}

func TestRunEndsTheGroupOfACommandThatASignalKilled(t *testing.T) {
	p := runScript(t, "", `sleep 60 & echo pid=$!; (sleep 0.05; echo late) & kill $$`).meanwhile().exits(143)
	testkit.Contains(t, p.stdout.String(), "late")
	testkit.Contains(t, p.stderr.String(), "vitals: ended the processes that the command left running\n")
	testkit.Equal(t, runGone(p.pid()), true)
}

func TestRunLosesNothingToASlowReaderWhileADaemonHoldsThePipes(t *testing.T) {
	if _, err := exec.LookPath("setsid"); err != nil {
		t.Skip("needs setsid")
	}
	// The daemon lasts as long as stdin.
	runReadLate(t, `exec 3<&0; setsid sh -c 'read x <&3' 2>&1 & head -c 120000 /dev/zero; echo done >&2`, 0)
}

func TestRunLosesNothingToASlowReaderAfterASignalThatTheCommandHandled(t *testing.T) {
	runReadLate(t, `trap 'head -c 120000 /dev/zero; echo done >&2; exit 3' TERM; kill -TERM $PPID; while :; do sleep 0.01; done`, 3)
}

// runReadLate runs a script that writes 120,000 bytes, which fill our pipe and part
// of the next, and then says "done" on stderr. It is slow to read them.
func runReadLate(t *testing.T, script string, code int) {
	t.Helper()
	p := runScript(t, "", script)
	stdin, endDaemon := runPipe(t)
	r, w := runPipe(t)
	p.Stdin, p.Stdout = stdin, w
	p.start()
	testkit.Must(t, w.Close())
	runAwait(t, &p.stderr, "done")
	late := time.After(1500 * time.Millisecond) // past every wait that follows the command's exit
	t.Parallel()
	<-late
	_, err := io.ReadFull(r, make([]byte, 120000))
	testkit.Must(t, err)
	p.exits(code)
	testkit.Must(t, endDaemon.Close())
	rest, err := io.ReadAll(r)
	testkit.Must(t, err)
	testkit.Equal(t, len(rest), 0)
}

func TestRunEndsOnASignalWhenNothingReadsTheOutput(t *testing.T) {
	p := runScript(t, "", `head -c 120000 /dev/zero; kill $PPID; exec sleep 60`)
	_, p.Stdout = runPipe(t)
	p.meanwhile().exits(143)
}

func TestRunLeavesNoOrphanWhenItIsKilled(t *testing.T) {
	t.Parallel()
	p := runScript(t, "", `exec 3>"$HELD"; sleep 60 & sleep 0.3; echo pid=$!; wait`)
	fifo := filepath.Join(t.TempDir(), "held")
	testkit.Must(t, exec.Command("mkfifo", fifo).Run())
	p.Env = append(p.Env, "HELD="+fifo)
	p.start()
	held, err := os.Open(fifo)
	testkit.Must(t, err)
	p.pid()
	began := time.Now()
	testkit.Must(t, p.Process.Kill())
	_, err = io.ReadAll(held) // ends when the shell and its sleep have both died
	testkit.Must(t, errors.Join(err, held.Close()))
	testkit.Equal(t, time.Since(began) < testkit.Patience, true)
}

func TestRunEndsAsTheCommandWouldWhenItsReaderLeaves(t *testing.T) {
	t.Parallel()
	p := runArgs(t, "yes")
	r, w := runPipe(t)
	p.Stdout = w
	p.start()
	_, err := r.Read(make([]byte, 2))
	testkit.Must(t, errors.Join(err, r.Close()))
	if stderr := p.exits(141).stderr.String(); strings.Contains(stderr, "vitals:") {
		t.Fatal(stderr)
	}
}

func TestRunFailsWhenOutputIsLost(t *testing.T) {
	t.Parallel()
	readOnly, err := os.Open(os.DevNull)
	testkit.Must(t, err)
	p := runArgs(t, "echo", "precious")
	p.Stdout = readOnly
	testkit.Contains(t, p.start().exits(1).stderr.String(), "vitals: echo: output was lost")
	testkit.Must(t, readOnly.Close())
}

func TestRunKeepsItsVariablesFromTheCommand(t *testing.T) {
	t.Parallel()
	p := runArgs(t, "env")
	p.Env = append(p.Env, "VITALS_TOKEN=hunter2", "VITALS_ID=outer", "VITALS_TIMEOUT=1h", "VITALS_SERVER=kept")
	env := p.start().exits(0).stdout.String()
	testkit.Equal(t, regexp.MustCompile(`(?m)^VITALS_(TOKEN|ID|TIMEOUT|SERVER)=.*`).FindAllString(env, -1), []string{"VITALS_SERVER=kept"})
}
