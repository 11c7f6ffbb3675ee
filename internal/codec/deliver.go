package codec

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/internal/refusal"
	"github.com/vitals/vitals/transport"
)

// MaxRefusals is the most refusals that one answer lists. Senders keep their
// messages small enough to have fewer beats.
const MaxRefusals = 1 << 14

// Deliver is documented in package wire.
func Deliver(src *engine.Source, scope string, message []byte) error {
	var refused transport.Refusals
	unread := Decode(message, func(beats []engine.Beat) {
		Answer(src, beats, Scope(scope), func(b *engine.Beat, reply engine.Reply) { refused.Add(b.ID, reply.Err) })
	})
	if unread != nil {
		src.Refuse(unread)
	}
	return cmp.Or(unread, refused.Err())
}

// Answer gives src the beats that allow lets in, and counts the others as refused.
// It calls hear with the reply to every beat, in order.
func Answer(src *engine.Source, beats []engine.Beat, allow func(*engine.Beat) error, hear func(*engine.Beat, engine.Reply)) {
	room := make([]engine.Reply, 0, len(run{}))
	for len(beats) > 0 {
		n, denial := 0, error(nil)
		for ; n < len(beats); n++ {
			if denial = allow(&beats[n]); denial != nil {
				break
			}
		}
		replies := src.Answer(beats[:n], room)
		if denial != nil {
			src.Refuse(denial)
			replies = append(replies, engine.Reply{Err: denial})
		}
		for i := range replies {
			hear(&beats[i], replies[i])
		}
		beats = beats[len(replies):]
	}
}

// Scope lets in the beats for scope and for the ids beneath it, and gives its id to
// a beat that has none. An empty scope lets in all.
func Scope(scope string) (allow func(*engine.Beat) error) {
	return func(b *engine.Beat) error {
		b.ID = cmp.Or(b.ID, scope)
		if rest, ok := strings.CutPrefix(b.ID, scope); scope == "" || ok && (rest == "" || rest[0] == '/') {
			return nil
		}
		return fmt.Errorf("%w: a message for %.64q may not speak for %.64q", engine.ErrForbidden, scope, b.ID)
	}
}

// Observe gives src one beat that a transport has read for itself.
func Observe(src *engine.Source, scope string, b engine.Beat) (err error) {
	Answer(src, []engine.Beat{b}, Scope(scope), func(_ *engine.Beat, reply engine.Reply) { err = reply.Err })
	return err
}

// A Refusal is a monitor's error as it crosses the wire. It matches the engine's
// error of the same reason.
type Refusal struct {
	ID      string `json:"id,omitempty"`
	Reason  string `json:"reason,omitempty"`
	Message string `json:"error"`
}

// Describe returns the refusal of the beat for id, with its text cut short.
func Describe(id string, err error) Refusal {
	cut := func(s string) string { return strings.ToValidUTF8(s[:min(len(s), engine.MaxText)], "") }
	return Refusal{cut(id), refusal.Name(err), cut(err.Error())}
}

func (r Refusal) Error() string { return r.Message }
func (r Refusal) Unwrap() error { return refusal.Cause(r.Reason) }
