package engine

import (
	"errors"

	"github.com/vitals/vitals/internal/refusal"
)

// Errors to match with [errors.Is]. The error returned names the value at fault.
var (
	// ErrConfig is a setting that cannot work.
	ErrConfig = errors.New("invalid setting")
	// ErrClosed is a call on a closed engine, source or transport.
	ErrClosed = errors.New("closed")

	// ErrBadID is an id that is empty, too long, not UTF-8 or has control characters.
	ErrBadID = refusal.ErrBadID
	// ErrMalformed is a beat that cannot be read.
	ErrMalformed = refusal.ErrMalformed
	// ErrTooLarge is a beat or message past a limit.
	ErrTooLarge = refusal.ErrTooLarge
	// ErrForbidden is a beat for an id that its sender may not speak for.
	ErrForbidden = refusal.ErrForbidden
	// ErrFull is a new id when the table holds MaxStreams streams, none of
	// which can be forgotten.
	ErrFull = refusal.ErrFull
)
