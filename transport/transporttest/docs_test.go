package transporttest

import (
	"os"
	"strings"
	"testing"

	"github.com/vitals/vitals/internal/testkit"
)

func readText(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile(name)
	testkit.Must(t, err)
	return strings.ReplaceAll(string(text), "\r\n", "\n")
}

func TestTheManualShowsTheCodeThatIsTested(t *testing.T) {
	page := readText(t, "../../docs/transports.md")
	for _, name := range []string{"lines_test.go", "lines_conformance_test.go"} {
		_, code, _ := strings.Cut(readText(t, name), "\n)\n\n") // what follows the imports
		testkit.Contains(t, page, "```go\n"+code+"```\n")
	}
	for _, r := range rules {
		testkit.Contains(t, page, "| `"+r.name+"` | "+r.promise+" |")
	}
}
