package engine_test

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/vitals/vitals/internal/testkit"
)

var update = flag.Bool("update", false, "rewrite the results in testdata/scenarios")

// TestScenarios runs the transcripts in testdata/scenarios, whose README gives the
// language. It takes out their results, runs their commands, and compares the whole.
func TestScenarios(t *testing.T) {
	files, err := filepath.Glob("testdata/scenarios/*.txt")
	testkit.Must(t, err)
	testkit.Equal(t, len(files) > 0, true)
	for _, file := range files {
		t.Run(strings.TrimSuffix(filepath.Base(file), ".txt"), func(t *testing.T) {
			t.Parallel()
			data, err := os.ReadFile(file)
			testkit.Must(t, err)
			want := strings.ReplaceAll(string(data), "\r\n", "\n")
			got := replay(t, want)
			if *update {
				testkit.Must(t, os.WriteFile(file, []byte(got), 0o600))
			} else {
				testkit.Equal(t, got, want)
			}
		})
	}
}

func replay(t *testing.T, transcript string) string {
	var out strings.Builder
	var s *script
	for line := range strings.Lines(transcript) {
		if strings.HasPrefix(line, "  ") {
			continue
		}
		out.WriteString(line)
		switch command := strings.TrimSpace(line); {
		case strings.HasPrefix(command, "=="):
			s = &script{t: t}
		case command != "" && command[0] != '#':
			for _, result := range s.run(command) {
				fmt.Fprintf(&out, "  %s\n", result)
			}
		}
	}
	return out.String()
}
