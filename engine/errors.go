package engine

import "errors"

// Errors to match with [errors.Is]. The error returned names the value at fault.
var (
	// ErrConfig is a setting that cannot work.
	ErrConfig = errors.New("invalid setting")
	// ErrClosed is a call on a closed engine, source or transport.
	ErrClosed = errors.New("closed")
	// ErrRevision is a revision that the ledger does not hold.
	ErrRevision = errors.New("revision not in the ledger")

	// ErrBadID is an id that is empty, too long, not UTF-8 or has control characters.
	ErrBadID = errors.New("bad id")
	// ErrMalformed is a beat that cannot be read.
	ErrMalformed = errors.New("malformed beat")
	// ErrTooLarge is a beat or message past a limit.
	ErrTooLarge = errors.New("too large")
	// ErrForbidden is a beat for an id that its sender may not speak for.
	ErrForbidden = errors.New("forbidden")
	// ErrFull is a new id when the table holds MaxStreams streams, none of
	// which can be forgotten.
	ErrFull = errors.New("table full")
)
