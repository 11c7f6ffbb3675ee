// Package refusal lists the reasons for which a beat is refused, with the names
// that they have in counts and on the wire. Package engine exports the errors.
package refusal

import (
	"errors"
	"slices"
)

// The causes of refusals.
var (
	ErrBadID     = errors.New("bad id")
	ErrTooLarge  = errors.New("too large")
	ErrForbidden = errors.New("forbidden")
	ErrFull      = errors.New("table full")
	ErrMalformed = errors.New("malformed beat")
)

// Names has the name of each cause.
var Names = [...]string{"bad_id", "too_large", "forbidden", "table_full", "malformed"}

var causes = [len(Names)]error{ErrBadID, ErrTooLarge, ErrForbidden, ErrFull, ErrMalformed}

// Name returns the name of the cause that err wraps, or "" if it wraps none.
func Name(err error) string {
	if i := slices.IndexFunc(causes[:], func(cause error) bool { return errors.Is(err, cause) }); i >= 0 {
		return Names[i]
	}
	return ""
}

// Cause returns the error that has the given name, or nil.
func Cause(name string) error {
	if i := slices.Index(Names[:], name); i >= 0 {
		return causes[i]
	}
	return nil
}
