package testkit

import (
	"fmt"
	"math/rand/v2"
	"net"
	"sync/atomic"
	"testing"
)

// The system picks its own ports, for port 0 and for outgoing connections, above these.
const firstSparePort, sparePorts = 12000, 20000

var spareStart, sparesTried = rand.Uint32N(sparePorts), atomic.Uint32{}

// SpareAddr returns a loopback address for a server that starts later, or more than once.
// Nothing listens on it, and the system will not give it to another socket meanwhile.
func SpareAddr(tb testing.TB) string {
	tb.Helper()
	for range 100 {
		addr := fmt.Sprint("127.0.0.1:", firstSparePort+(spareStart+sparesTried.Add(1))%sparePorts)
		if l, err := new(net.ListenConfig).Listen(tb.Context(), "tcp", addr); err == nil {
			Must(tb, l.Close())
			return addr
		}
	}
	tb.Fatal("no port is free")
	return ""
}
