package main

import (
	"slices"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/vitals/vitals/internal/testkit"
)

func TestHeartbeatsCarryTheAnswerAcrossTheGap(t *testing.T) {
	defer goleak.VerifyNone(t)
	var out strings.Builder
	testkit.Must(t, run(t.Context(), &out))
	testkit.Equal(t, slices.Compact(strings.Split(out.String(), "\n")), []string{"Let me think.", "(still there)", "It is 42.", ""})
}
