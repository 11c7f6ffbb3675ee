package transport

import (
	"errors"
	"fmt"
	"maps"
	"slices"
)

// Refusals is the part of a Send's error that concerns some beats and not the
// others: why each was refused, by its id. It may be wrapped or joined to other
// errors, and [errors.Is] sees every cause in it.
type Refusals map[string]error

// Add notes that the beat for id was refused, unless err is nil.
func (r *Refusals) Add(id string, err error) {
	if err == nil {
		return
	}
	if *r == nil {
		*r = Refusals{}
	}
	(*r)[id] = err
}

// Err returns r as an error, which is nil if nothing was refused.
func (r Refusals) Err() error {
	if len(r) == 0 {
		return nil
	}
	return r
}

// Error gives the first few causes, since one message can hold many thousands.
func (r Refusals) Error() string {
	const most = 10
	if len(r) > most {
		return fmt.Sprintf("%v\nand %d more", errors.Join(r.Unwrap()[:most]...), len(r)-most)
	}
	return fmt.Sprint(errors.Join(r.Unwrap()...))
}

// Unwrap returns the causes in order of id.
func (r Refusals) Unwrap() (causes []error) {
	for _, id := range slices.Sorted(maps.Keys(r)) {
		causes = append(causes, r[id])
	}
	return causes
}

// take moves the refusals within err into r, and returns what is left of err,
// which concerns every beat.
func (r *Refusals) take(err error) (rest error) {
	if _, ok := errors.AsType[Refusals](err); !ok {
		return err
	}
	switch err := err.(type) { //nolint:errorlint // this is the walk that errors.As makes
	case Refusals:
		for id, cause := range err {
			r.Add(id, cause)
		}
	case interface{ Unwrap() error }:
		return r.take(err.Unwrap())
	case interface{ Unwrap() []error }:
		for _, part := range err.Unwrap() {
			rest = errors.Join(rest, r.take(part))
		}
	}
	return rest
}
