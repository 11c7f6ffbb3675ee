package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/internal/child"
	"github.com/vitals/vitals/transport/console"
)

type runOptions struct {
	command child.Command
	console console.Config
	report  runReportOptions
}

func runCommand() *cobra.Command {
	o := runOptions{
		command: child.Command{KillAfter: 5 * time.Second},
		console: console.Config{Interval: engine.DefaultInterval},
	}
	cmd := &cobra.Command{
		Use:   "run [flags] -- COMMAND [ARGUMENT...]",
		Short: "Run a command with heartbeats",
		Long: `Run a command and, at each interval, write the elapsed time and its last line of
output to stderr. Input, output, signals and the exit code pass through.

Other exit codes: 124 timed out, 126 cannot be run, 127 not found, 128+N signal N.`,
		Example: `  vitals run -- make test
  vitals run --timeout 1h --to nats://127.0.0.1:4222 --id backup -- ./backup.sh`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return errors.New("run needs a command, as in: vitals run -- make test")
			}
			o.command.Args, o.command.Env = args, runEnvironment(cmd.Flags())
			return o.run(cmd.Context(), cmd.OutOrStdout(), cmd.ErrOrStderr())
		},
	}
	f := cmd.Flags()
	f.SetInterspersed(false) // flags after the command's name are its own
	durationVar(f, &o.console.Interval, "heartbeat-interval", "time between heartbeat lines; 0 for none")
	f.BoolVar(&o.console.Quiet, "quiet", false, "write no heartbeat lines")
	durationVar(f, &o.command.Timeout, "timeout", "end the command's process group after this long, and exit 124")
	durationVar(f, &o.command.KillAfter, "kill-after", "time that the group has between SIGTERM and SIGKILL")
	o.report.register(f)
	return cmd
}

// runEnvironment is ours without the variables of our flags. Some hold secrets, and
// a nested vitals run would take the others for its own, and beat under our id.
func runEnvironment(flags *pflag.FlagSet) []string {
	return slices.DeleteFunc(os.Environ(), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		name, ours := strings.CutPrefix(name, "VITALS_")
		name = strings.ToLower(strings.ReplaceAll(name, "_", "-"))
		return ours && name != "help" && flags.Lookup(name) != nil
	})
}

func (o *runOptions) run(ctx context.Context, stdout, stderr io.Writer) error {
	// Go would die of a write to a closed stdout. Ignoring the signal instead would
	// be inherited by the command.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)

	for name, d := range map[string]time.Duration{"heartbeat-interval": o.console.Interval, "stuck-after": o.report.stuckAfter} {
		if d > 0 && d < time.Millisecond {
			return fmt.Errorf("--%s %v must be 0 or at least 1ms", name, d)
		}
	}
	out := &runOutput{stderr: runStderr{w: stderr}}
	report, err := o.report.start(o.command.Args, o.console.Interval, out.stderr.notice)
	if err != nil {
		return err
	}
	o.console.Stderr = runWriter(out.stderr.heartbeat)
	hb, err := console.Start(o.console)
	if err != nil {
		return err
	}
	out.progress = func(status string) {
		hb.Progress(status)
		report.progress(status)
	}

	o.command.Stdout, o.command.Stderr = stdout, stderr
	if report != nil || o.console.Interval > 0 && !o.console.Quiet {
		o.command.Stdout, o.command.Stderr = out.watch(stdout, stderr)
	}
	result := child.Run(ctx, o.command)
	hb.Stop()

	var notices []string
	if _, own := errors.AsType[child.Exit](result.Err); result.Err != nil && !own {
		notices = append(notices, fmt.Sprintf("%s: %v", plain(o.command.Args[0]), result.Err))
	}
	if result.Leftovers {
		notices = append(notices, "ended the processes that the command left running")
	}
	if warning := report.end(result.Err); warning != "" {
		notices = append(notices, warning)
	}
	out.stderr.close(notices)
	result.Interrupt()
	return exitCode(result.Code)
}
