package main

import (
	"testing"

	"github.com/vitals/vitals/internal/testkit"
)

func TestAVariableThatNoCommandKnowsDrawsAWarning(t *testing.T) {
	for name, value := range map[string]string{
		"VITALS_STUCK_BEATS": "4", // of another command
		// Kubernetes sets these for services named vitals and vitals-grpc.
		"VITALS_SERVICE_HOST": "127.0.0.1", "VITALS_PORT": "tcp://127.0.0.1:7480", "VITALS_GRPC_PORT_7481_TCP_PROTO": "tcp",
	} {
		t.Setenv(name, value)
	}
	testkit.Equal(t, finish(t, "tune").stderr.String(), "")

	t.Setenv("VITALS_HEARTBEAT_TIMEOUT", "60")
	t.Setenv("VITALS_TOKN", "hunter2")
	p := finish(t, "tune")
	testkit.Equal(t, p.code, 0)
	testkit.Equal(t, p.stderr.String(),
		"vitals: VITALS_HEARTBEAT_TIMEOUT is ignored, since no command has such a flag; did you mean VITALS_HEARTBEAT_TIMEOUT_SECONDS?\n"+
			"vitals: VITALS_TOKN is ignored, since no command has such a flag\n")
}
