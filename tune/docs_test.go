package tune_test

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/internal/testkit"
	"github.com/vitals/vitals/tune"
)

// table returns the rows of the first table under a heading of the manual's page.
func table(t *testing.T, heading string) (rows [][]string) {
	t.Helper()
	page, err := os.ReadFile("../docs/tuning.md")
	testkit.Must(t, err)
	_, section, _ := strings.Cut(string(page), "# "+heading)
	for line := range strings.Lines(section) {
		if strings.HasPrefix(line, "|") {
			rows = append(rows, strings.Split(strings.Trim(line, "| \r\n"), " | "))
		} else if rows != nil {
			break
		}
	}
	if len(rows) < 3 {
		t.Fatalf("no table under %q", heading)
	}
	return rows[2:]
}

func duration(t *testing.T, text string) time.Duration {
	t.Helper()
	d, err := time.ParseDuration(text)
	testkit.Must(t, err)
	return d
}

func window(t *testing.T, text string) tune.Window {
	t.Helper()
	from, to, _ := strings.Cut(text, " to ")
	return tune.Window{Earliest: duration(t, from), Latest: duration(t, to)}
}

func settings(t *testing.T, cells []string) engine.Config {
	t.Helper()
	beats, err := strconv.Atoi(cells[1])
	testkit.Must(t, err)
	return engine.Config{
		Interval: duration(t, cells[0]), StuckBeats: beats,
		Timeout: duration(t, cells[2]), CheckInterval: duration(t, cells[3]),
	}
}

func TestThePageGivesTheRealProposals(t *testing.T) {
	for _, row := range table(t, "Common goals") {
		stuck, dead, _ := strings.Cut(row[0], ", ")
		plan := propose(t, duration(t, stuck), duration(t, dead))
		testkit.Equal(t, settings(t, row[1:]), plan.Config)
		verify(t, plan.Config, emitter, plan.Config.Interval, window(t, row[5]), window(t, row[6]))
	}
}

func TestThePageGivesTheRealWindowsOfOtherSettings(t *testing.T) {
	for _, row := range table(t, "Settings of your own") {
		cfg, stuck, dead := settings(t, row[1:]), window(t, row[5]), window(t, row[6])
		plan, err := tune.Assess(cfg, 1)
		testkit.Must(t, err)
		testkit.Equal(t, [2]tune.Window{plan.Stuck, plan.Dead}, [2]tune.Window{stuck, dead})
		for _, start := range kinds {
			verify(t, cfg, start, cfg.Interval, stuck, dead)
		}
		if row[0] == "the defaults" {
			testkit.Equal(t, cfg, propose(t, 0, 0).Config)
		}
	}
}

func TestThePageGivesTheRealCostOfTuningOneSide(t *testing.T) {
	monitors := map[string]engine.Config{"defaults": {}, "tuned": propose(t, 5*sec, 5*sec).Config}
	for _, row := range table(t, "Tuning one side only") {
		cfg, known := monitors[row[0]]
		testkit.Equal(t, known, true)
		name, every, _ := strings.Cut(row[1], ", every ")
		if row[2] != "-" {
			verify(t, cfg, kinds[name], duration(t, every), window(t, row[2]), window(t, row[3]))
			continue
		}
		tr := newTrial(t, cfg)
		kinds[name](tr, "healthy", duration(t, every))
		tr.clk.Advance(time.Minute)
		testkit.Equal(t, row[3], fmt.Sprintf("**falsely, %d times a minute**", tr.eng.Stats().Changes[engine.CauseTimeout]))
	}
}
