package wire

import (
	"errors"
	"fmt"
	"strings"
	"sync"

	"github.com/vitals/vitals/engine"
)

var errTooLarge = fmt.Errorf("%w: the message has over %d bytes", engine.ErrTooLarge, MaxMessage)

// Deliver reads a message of any form and gives its beats to src, as [Observe] does.
// What it cannot read is counted on src too.
func Deliver(src *engine.Source, scope string, message []byte) error {
	var unread, refused error
	if len(message) > 0 && message[0] == byte(tagBeat) {
		unread = DecodeBatch(message, func(beats []engine.Beat) {
			if err := Observe(src, scope, beats); refused == nil {
				refused = err
			}
		})
	} else if b, err := DecodeJSON(message); err != nil {
		unread = err
	} else {
		refused = Observe(src, scope, []engine.Beat{b})
	}
	if unread != nil {
		src.Refuse(unread)
	}
	return errors.Join(unread, refused)
}

// Observe gives beats to src, and may reorder and modify them. Those that are refused
// are counted, and their errors returned; the others are taken all the same.
//
// A scope, if not empty, is the id that the subject or path gave. It stands in for
// a missing id, and the beats may speak only for it and for the ids beneath it,
// such as scope + "/job-3".
func Observe(src *engine.Source, scope string, beats []engine.Beat) error {
	var err error
	allowed := 0
	for i := range beats {
		b := &beats[i]
		if b.ID == "" {
			b.ID = scope
		}
		if scope != "" && !within(scope, b.ID) {
			err = fmt.Errorf("%w: a message for %.64q may not speak for %.64q", engine.ErrForbidden, scope, b.ID)
			src.Refuse(err)
			continue
		}
		if allowed != i {
			beats[allowed], *b = *b, beats[allowed]
		}
		allowed++
	}
	return errors.Join(err, src.ObserveBatch(beats[:allowed]))
}

func within(scope, id string) bool {
	rest, ok := strings.CutPrefix(id, scope)
	return ok && (rest == "" || rest[0] == '/')
}

// A run is room for some of a batch. Reusing it, maps and all, is what keeps steady
// beats from allocating.
type run [64]engine.Beat

var runs = sync.Pool{New: func() any { return new(run) }}

// DecodeBatch reads a protobuf batch and calls take with its beats, some at a time.
// They and their maps are valid only until take returns, and no two share a map.
// It fails with [engine.ErrTooLarge] or, having given the beats before the damage,
// with [engine.ErrMalformed]. It leaves other checks to the engine.
func DecodeBatch(message []byte, take func([]engine.Beat)) error {
	if len(message) > MaxMessage {
		return errTooLarge
	}
	beats := runs.Get().(*run)
	defer runs.Put(beats)
	s := scanner{data: message, copied: string(message)}
	for n := len(beats); n == len(beats); {
		for n = 0; n < len(beats) && s.next(&beats[n]); {
			n++
		}
		if n > 0 {
			take(beats[:n])
		}
	}
	if s.broken {
		return fmt.Errorf("%w: the batch is not valid protobuf", engine.ErrMalformed)
	}
	return nil
}
