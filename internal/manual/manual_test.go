package manual

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/vitals/vitals/internal/testkit"
)

const root = "../.."

func read(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	testkit.Must(t, err)
	return strings.ReplaceAll(string(data), "\r\n", "\n")
}

var (
	goBlock  = regexp.MustCompile("(?s)```go\n(.*?)```")
	anyBlock = regexp.MustCompile("(?s)```.*?```")
	link     = regexp.MustCompile(`\]\(([^)#:]*)(?:#([^)]+))?\)`)
	heading  = regexp.MustCompile(`(?m)^#+ (.*)$`)
	unsaid   = regexp.MustCompile(`[^a-z0-9 _-]`)
)

// Each snippet is laid over a package of its own in this module. Programs are compiled
// and tests are run.
func TestTheREADMEsGoWorks(t *testing.T) {
	here, err := os.Getwd()
	testkit.Must(t, err)
	blocks := goBlock.FindAllStringSubmatch(read(t, filepath.Join(root, "README.md")), -1)
	testkit.Equal(t, len(blocks) >= 3, true)
	for i, block := range blocks {
		dir := t.TempDir()
		source, overlay, binary := filepath.Join(dir, "snippet.go"), filepath.Join(dir, "overlay.json"), filepath.Join(dir, "snippet.exe")
		name, build := "main.go", []string{"build"}
		if !strings.HasPrefix(block[1], "package main") {
			name, build = "main_test.go", []string{"test", "-c", "-vet=off"}
		}
		pkg := fmt.Sprint("snippet", i)
		data, err := json.Marshal(map[string]map[string]string{"Replace": {filepath.Join(here, pkg, name): source}})
		testkit.Must(t, err)
		testkit.Must(t, os.WriteFile(source, []byte(block[1]), 0o600))
		testkit.Must(t, os.WriteFile(overlay, data, 0o600))

		out, err := exec.Command("go", append(build, "-overlay", overlay, "-o", binary, "./"+pkg)...).CombinedOutput()
		if err == nil && name == "main_test.go" {
			out, err = exec.Command(binary).CombinedOutput()
		}
		if err != nil {
			t.Errorf("snippet %d: %v\n%s", i+1, err, out)
		}
	}
}

func TestLinksLeadSomewhere(t *testing.T) {
	pages, err := filepath.Glob(filepath.Join(root, "docs", "*.md"))
	testkit.Must(t, err)
	readme := filepath.Join(root, "README.md")
	for _, page := range pages {
		testkit.Contains(t, read(t, readme), "(docs/"+filepath.Base(page)+")")
	}
	for _, page := range append(pages, readme, filepath.Join(root, "CHANGELOG.md")) {
		for _, m := range link.FindAllStringSubmatch(anyBlock.ReplaceAllString(read(t, page), ""), -1) {
			target := page
			if m[1] != "" {
				target = filepath.Join(filepath.Dir(page), m[1])
			}
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s: %v", page, err)
			} else if m[2] != "" && !slices.Contains(anchors(read(t, target)), m[2]) {
				t.Errorf("%s: %s has no heading #%s", page, target, m[2])
			}
		}
	}
}

func anchors(page string) (list []string) {
	for _, m := range heading.FindAllStringSubmatch(page, -1) {
		list = append(list, strings.ReplaceAll(unsaid.ReplaceAllString(strings.ToLower(m[1]), ""), " ", "-"))
	}
	return list
}
