package main

import (
	"regexp"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/vitals/vitals/internal/testkit"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestEachWorkerGetsItsVerdictAndNobodyIsBlamedForTheBroker(t *testing.T) {
	var out strings.Builder
	err := run(t.Context(), &out)
	t.Log(out.String())
	testkit.Must(t, err)

	// Events about sources are checked apart, since a busy machine can add some.
	var verdicts []string
	for _, m := range regexp.MustCompile(`(?m)^ +[\d.]+s  (\w+: .*?\))`).FindAllStringSubmatch(out.String(), -1) {
		verdicts = append(verdicts, m[1])
	}
	testkit.Equal(t, verdicts, []string{
		"api: alive (joined)",
		"standby: alive (joined)",
		"billing: alive (joined)",
		"mailer: alive (joined)",
		"backup: alive (joined)",
		"billing: alive -> stuck (stuck)",
		"billing: stuck -> alive (recovered)",
		"mailer: alive -> dead (timeout)",
		"backup: alive -> left (goodbye)",
	})

	before, after, _ := strings.Cut(out.String(), "The broker comes back.")
	if strings.LastIndex(before, "source nats: blind") <= strings.LastIndex(before, "source nats: sighted") {
		t.Error("the monitor was not blind while the broker was down")
	}
	testkit.Contains(t, after, "source nats: sighted", `
  api      alive
  backup   left
  billing  alive
  mailer   dead
  standby  alive (idle, which is not stuck)
`)
}
