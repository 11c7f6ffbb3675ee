package testkit

import (
	"flag"
	"testing"

	"go.uber.org/goleak"
)

// Main is the TestMain of a package whose tests mostly wait, so that more of them can run
// at once than there are cores. It fails if they leak a goroutine.
func Main(m *testing.M) {
	if err := flag.Set("test.parallel", "12"); err != nil { // the command line is parsed later, and overrules this
		panic(err)
	}
	goleak.VerifyTestMain(m)
}
