package main

import (
	"flag"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"

	"github.com/vitals/vitals/internal/testkit"
)

// capture sends a standard stream to a file, and returns a function that reads it.
func capture(t *testing.T, stream **os.File) func() string {
	f, err := os.Create(filepath.Join(t.TempDir(), "output"))
	testkit.Must(t, err)
	old := *stream
	*stream = f
	return func() string {
		*stream = old
		testkit.Must(t, f.Close())
		text, err := os.ReadFile(f.Name())
		testkit.Must(t, err)
		return string(text)
	}
}

func TestMigrate(t *testing.T) {
	defer func(args []string, flags *flag.FlagSet) { os.Args, flag.CommandLine = args, flags }(os.Args, flag.CommandLine)
	os.Args = []string{"migrate", "--heartbeat-interval", "5", "--step=1.3s"}
	flag.CommandLine = flag.NewFlagSet("migrate", flag.PanicOnError)

	stdout, stderr := capture(t, &os.Stdout), capture(t, &os.Stderr)
	synctest.Test(t, func(*testing.T) { main() })
	result, heartbeats := stdout(), stderr()

	testkit.Equal(t, result, "Migrated 10 batches.\n")
	testkit.Equal(t, heartbeats, `[5s] Running migration batch 2/10...
[10s] Running migration batch 6/10...
[15s] Running migration batch 10/10...
`)
}
