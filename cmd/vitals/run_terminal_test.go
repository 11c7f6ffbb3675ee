//go:build unix

package main

import (
	"io"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/creack/pty"

	"github.com/vitals/vitals/internal/testkit"
)

// A runTerminal is a program on a pseudo-terminal, and the user in front of it.
type runTerminal struct {
	t        *testing.T
	keyboard *os.File
	screen   testkit.Buffer
}

// runAsk is a command that echoes two lines from the terminal. What it prints differs
// from its own text, which the terminal echoes too.
const runAsk = `sh -c 'echo re""ady; read a </dev/tty; echo "got $a"; read b </dev/tty; echo "got $b"'`

func runOnTerminal(t *testing.T, args ...string) *runTerminal {
	t.Helper()
	t.Parallel()
	if _, err := exec.LookPath(args[0]); err != nil {
		t.Skip("needs", args[0])
	}
	cmd := exec.Command(args[0], args[1:]...)
	_, cmd.Env = runEnv(t)
	cmd.Env = append(cmd.Env, "TERM=dumb", "HISTFILE=", "PS1=prompt>")
	keyboard, err := pty.Start(cmd)
	testkit.Must(t, err)
	u := &runTerminal{t: t, keyboard: keyboard}
	go func() { _, _ = io.Copy(&u.screen, keyboard) }()
	t.Cleanup(func() { _, _, _ = cmd.Process.Kill(), cmd.Wait(), keyboard.Close() })
	return u
}

func runInShell(t *testing.T) *runTerminal {
	t.Helper()
	u := runOnTerminal(t, "bash", "--norc", "--noediting", "-b", "-i")
	u.press("", "prompt>")
	return u
}

// press types keys, and waits for the screen to match pattern.
func (u *runTerminal) press(keys, pattern string) {
	u.t.Helper()
	_, err := io.WriteString(u.keyboard, keys)
	testkit.Must(u.t, err)
	runAwait(u.t, &u.screen, `(?s)`+pattern)
}

func TestRunLendsTheTerminalAndGivesItBack(t *testing.T) {
	u := runOnTerminal(t, "sh", "-c", `"$SELF" run -- "$SELF" run -- `+runAsk+`; read c; echo "script got $c"`)
	u.press("one\n", "got one")
	u.press("\x1a", "") // with no shell to go back to, Ctrl-Z does nothing
	u.press("two\n", "got two")
	u.press("three\n", "script got three")
}

func TestRunIsSuspendedAndResumed(t *testing.T) {
	for name, line := range map[string]string{
		"alone":         `"$SELF" run -- ` + runAsk,
		"in a pipeline": `"$SELF" run -- ` + runAsk + ` | cat`,
	} {
		t.Run(name, func(t *testing.T) {
			u := runInShell(t)
			u.press(line+"\n", "ready")
			u.press("one\n", "got one")
			u.press("\x1a", "Stopped.*prompt>")
			u.press("echo $((6*7))\n", "42\r")
			u.press("fg\ntwo\n", "got two.*prompt>")
			u.press("echo code $?\n", "code 0")
		})
	}
}

func TestRunIsSuspendedWhileItWaitsForAPagerToRead(t *testing.T) {
	u := runInShell(t)
	u.press(`"$SELF" run -- sh -c 'head -c 120000 /dev/zero; echo pid=$$ >&2' | sleep 60`+"\n", "")
	pid, err := strconv.Atoi(runAwait(t, &u.screen, `pid=(\d+)\r`))
	testkit.Must(t, err)
	testkit.Eventually(t, "the command has ended", func() bool { return runGone(pid) })
	u.press("\x1a", "Stopped.*prompt>")
}

func TestRunInTheBackgroundStopsUntilItMayRead(t *testing.T) {
	u := runInShell(t)
	u.press(`"$SELF" run -- `+runAsk+" &\n", "Stopped")
	u.press("fg\none\n", "got one")
	u.press("two\n", "got two")
}

func TestRunLeavesTheTerminalToAPager(t *testing.T) {
	u := runInShell(t)
	u.press(`"$SELF" run -- yes | (read y; `+runAsk+")\n", "ready")
	u.press("one\n", "got one")
}

func TestRunLetsCtrlCBreakOffAScript(t *testing.T) {
	for name, command := range map[string]string{
		"reading":     `read a; echo "got $a"; read b`,
		"not reading": `echo got one; exec sleep 60`,
	} {
		t.Run(name, func(t *testing.T) {
			u := runInShell(t)
			u.press(`bash -c '"$SELF" run -- sh -c "$0"; exit 5' '`+command+"'\none\n", "got one\r")
			u.press("\x03", "got one\r.*prompt>")
			u.press("echo code $?\n", "code 130")
		})
	}
}

func TestRunRestoresTheTerminalAfterATimeout(t *testing.T) {
	u := runOnTerminal(t, "sh", "-c", `"$SELF" run --timeout=1 -- sh -c 'stty -echo; read a'; echo code $?; stty -a; read b`)
	u.press("", `code 124.*\secho\s`)
}

func TestRunBreaksNoLineOnATerminal(t *testing.T) {
	u := runOnTerminal(t, "sh", "-c",
		`"$SELF" run --heartbeat-interval=1ms -- sh -c 'for i in 1 2 3 4 5; do printf half; sleep 0.05; echo " a line"; done'; echo end; read x`)
	u.press("", "end\r\n")
	own := regexp.MustCompile(`(?m)^\[[\d.]+s\] .*\n`).ReplaceAllString(u.screen.String(), "")
	testkit.Equal(t, own, strings.Repeat("half a line\r\n", 5)+"end\r\n")
	testkit.Contains(t, u.screen.String(), "s] half")
}
