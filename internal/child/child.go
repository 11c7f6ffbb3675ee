// Package child runs a command in a process group of its own, and stands in for it:
// signals, the terminal, output and the exit code pass through.
package child

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"sync/atomic"
	"time"
)

// Exit codes that are not the command's own, as the shell and timeout(1) have them.
const (
	codeOutputLost = 1
	codeTimeout    = 124
	codeCannotRun  = 126
	codeNotFound   = 127
	codeSignal     = 128 // plus its number
)

// linger is how long what a command leaves behind, such as a tee, has to finish by
// itself.
const linger = time.Second

// A Command is a program to run. It reads this process's stdin.
type Command struct {
	Args []string // the program, then its arguments
	Env  []string

	// Stdout and Stderr get its output. An *os.File is handed over as it is. If the
	// two are equal they share a pipe, which keeps the output in order.
	Stdout, Stderr io.Writer

	// Timeout is when to ask the group to end. Zero means never.
	Timeout time.Duration
	// KillAfter is how long a group that was asked has, before it is killed.
	KillAfter time.Duration
}

// A Result says how a command ended.
type Result struct {
	// Code is the code to exit with.
	Code int
	// Err is nil if Code is zero. It is an [Exit] if Code is the command's own. It
	// quotes none of the arguments or output.
	Err error
	// Leftovers reports that the command left processes running, which were ended.
	Leftovers bool

	interrupt func()
}

// An Exit describes a failure that the command's exit code already tells of.
type Exit string

func (e Exit) Error() string { return string(e) }

// Interrupt ends this process with SIGINT if Ctrl-C ended the command, since a
// shell breaks off its script only for a child that dies that way.
func (r Result) Interrupt() {
	if r.interrupt != nil {
		r.interrupt()
	}
}

func exited(code int) Result {
	if code == 0 {
		return Result{}
	}
	return Result{Code: code, Err: Exit(fmt.Sprint("exit status ", code))}
}

// Run runs c until it and its whole group have ended and its output is delivered.
// The end of ctx counts as a timeout. Run takes over the signals of the process and
// reaps all its children, so it must be the process's one job.
func Run(ctx context.Context, c Command) Result {
	if c.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, c.Timeout, fmt.Errorf("timed out after %v", c.Timeout))
		defer cancel()
	}
	var signalled atomic.Bool
	hurried := func() bool { return signalled.Load() || ctx.Err() != nil }

	var out relays
	g, err := c.start(&out, func() { signalled.Store(true) })
	if err != nil {
		_ = out.finish(hurried) // nothing was written
		return cannotRun(c.Args[0], err)
	}
	defer g.release()

	timedOut := func() Result { return Result{Code: codeTimeout, Err: context.Cause(ctx)} }
	var result Result
	select {
	case result = <-g.result:
		patience := linger
		if signalled.Load() {
			patience = c.KillAfter // the rest have had the signal too, and may be cleaning up
		}
		if result.Code <= codeSignal {
			// It outlived any signal, and without us would have waited for its reader.
			signalled.Store(false)
		}
		if result.Leftovers = !awaitEmpty(g, patience); result.Leftovers {
			end(g, c.KillAfter)
		}
	case <-ctx.Done():
		end(g, c.KillAfter)
		result = timedOut()
	}
	g.leaveTerminal(result)

	switch err := out.finish(hurried); {
	case errors.Is(err, errUnread) && ctx.Err() != nil:
		result = timedOut()
	case err != nil && (result.Err == nil || !errors.Is(err, errUnread)):
		result.Code, result.Err = max(result.Code, codeOutputLost), fmt.Errorf("output was lost: %w", err)
	}
	return result
}

func (c Command) start(out *relays, onSignal func()) (*group, error) {
	cmd := exec.Command(c.Args[0], c.Args[1:]...)
	if errors.Is(cmd.Err, exec.ErrDot) {
		cmd.Err = nil // the user named it and the user's PATH found it, as in a shell
	}
	defer out.closeInlets()
	stdout, err := out.inlet(c.Stdout)
	stderr := stdout
	if err == nil && c.Stderr != c.Stdout {
		stderr, err = out.inlet(c.Stderr)
	}
	if err != nil {
		return nil, err
	}
	cmd.Env, cmd.Stdin, cmd.Stdout, cmd.Stderr = c.Env, os.Stdin, stdout, stderr
	return startGroup(cmd, onSignal)
}

func cannotRun(program string, err error) Result {
	code := codeCannotRun
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) || program == "" {
		code = codeNotFound
	}
	for errors.Unwrap(err) != nil { // the wrappers quote what may be a whole command line
		err = errors.Unwrap(err)
	}
	return Result{Code: code, Err: fmt.Errorf("cannot be run: %w", err)}
}

// end ends a group, politely first.
func end(g *group, killAfter time.Duration) {
	g.terminate()
	if !awaitEmpty(g, killAfter) {
		g.kill()
		awaitEmpty(g, linger)
	}
}

// awaitEmpty polls, since no system call waits for a whole group.
func awaitEmpty(g *group, limit time.Duration) bool {
	for start := time.Now(); !g.empty(); time.Sleep(10 * time.Millisecond) {
		if time.Since(start) >= limit {
			return false
		}
	}
	return true
}
