// Package setting holds the checks that the transports' configs share.
package setting

import (
	"fmt"
	"time"

	"github.com/vitals/vitals/engine"
)

// Duration refuses a negative setting, and a bare number that was meant as seconds.
func Duration(field string, d time.Duration) error {
	if d != 0 && d < time.Millisecond {
		return fmt.Errorf("%w: %s %v must be zero or at least 1ms", engine.ErrConfig, field, d)
	}
	return nil
}
