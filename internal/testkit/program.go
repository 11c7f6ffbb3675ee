package testkit

import (
	"os"
	"os/exec"
	"testing"
)

// Program returns the path of the first of names that is on PATH. If none is, it
// skips the test, or fails it when VITALS_REQUIRE_TOOLS is set.
func Program(tb testing.TB, names ...string) string {
	tb.Helper()
	for _, name := range names {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	if os.Getenv("VITALS_REQUIRE_TOOLS") != "" {
		tb.Fatalf("%s is not on PATH, and VITALS_REQUIRE_TOOLS is set", names[0])
	}
	tb.Skipf("%s is not on PATH", names[0])
	return ""
}
