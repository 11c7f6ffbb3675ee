//go:build unix && cgo

package main

import (
	"testing"

	"github.com/vitals/vitals/internal/testkit"
)

func TestRunLeavesEveryIgnoredSignalIgnored(t *testing.T) {
	t.Parallel()
	p := runScript(t, "", `signals='INT QUIT TERM USR1 USR2 ALRM PIPE TSTP'; trap '' $signals
		exec "$SELF" run -- sh -c 'for s in $0; do kill -s $s $PPID $$; done; echo survived' "$signals"`)
	testkit.Equal(t, p.start().exits(0).stdout.String(), "survived\n")
}
