package codec

import (
	"bytes"
	"encoding/json"
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/vitals/vitals/engine"
)

// jsonBeat is the JSON form of the schema's Beat, with its numbers unquoted.
type jsonBeat struct {
	ID          string             `json:"id"`
	Incarnation uint64             `json:"incarnation,omitzero"`
	Seq         uint64             `json:"seq,omitzero"`
	IntervalMS  uint64             `json:"interval_ms,omitzero"`
	Progress    uint64             `json:"progress_counter,omitzero"`
	Activity    string             `json:"current_activity,omitzero"`
	Idle        bool               `json:"idle,omitzero"`
	Waiting     bool               `json:"waiting,omitzero"`
	StalledMS   uint64             `json:"stalled_ms,omitzero"`
	Goodbye     bool               `json:"goodbye,omitzero"`
	Error       string             `json:"error,omitzero"`
	Labels      map[string]string  `json:"labels,omitempty"`
	Gauges      map[string]float64 `json:"gauges,omitempty"`
	Busy        bool               `json:"busy,omitzero"`
	Path        string             `json:"path,omitzero"`
	Stalls      []engine.Stall     `json:"stalls,omitempty"`
	Replies     bool               `json:"replies,omitzero"`
	Cancelled   uint64             `json:"cancelled,omitzero"`
	Started     bool               `json:"run_started,omitzero"`
	BacksOff    bool               `json:"backs_off,omitzero"`
	Ping        bool               `json:"is_ping,omitzero"`
}

// EncodeJSON returns one beat as a line of JSON, without the newline.
func EncodeJSON(b engine.Beat) ([]byte, error) {
	b, err := b.Normalize()
	if err != nil {
		return nil, err
	}
	return json.Marshal(jsonBeat{
		b.ID, b.Incarnation, b.Seq, toMillis(b.Interval), b.Progress, b.Activity,
		b.Idle, b.Waiting, toMillis(b.Stalled), b.Goodbye, b.Error, b.Labels, b.Gauges,
		b.Busy, b.Path, b.Stalls, b.Replies, b.Cancelled, b.Started, b.BacksOff, b.Ping,
	})
}

// DecodeJSON yields the beats of a JSON message: one object, a list of them, or an
// object whose "beats" is that list. An empty message is one bare beat.
//
// A beat that cannot be read comes with its error, and with as much of it as could be,
// so that its refusal can name it. The function's own error means that the message is
// not JSON or is too large. Other checks are left to the engine.
func DecodeJSON(message []byte) (iter.Seq2[engine.Beat, error], error) {
	doc, err := ParseJSON(message)
	if err != nil {
		return nil, err
	}
	return func(yield func(engine.Beat, error) bool) {
		list := doc
		if doc.IsObject() {
			var o object
			if o.read(doc); !o.isBatch() {
				yield(o.beat, o.err)
				return
			}
			list = o.beats
		}
		if list.IsArray() {
			list.ForEach(func(_, v gjson.Result) bool {
				var o object
				o.read(v)
				return yield(o.beat, o.err)
			})
		}
	}, nil
}

// ParseJSON returns the object or list that a message holds, and takes an empty one
// for {}. It fails with [engine.ErrTooLarge] or [engine.ErrMalformed].
func ParseJSON(message []byte) (doc gjson.Result, err error) {
	data := bytes.TrimSpace(bytes.TrimPrefix(message, []byte("\uFEFF")))
	switch {
	case len(message) > MaxMessage:
		return doc, errTooLarge
	case len(data) == 0:
		return gjson.Parse("{}"), nil
	case bytes.HasPrefix(data, []byte("\x1f\x8b")):
		return doc, fmt.Errorf("%w: it is compressed with gzip: send it uncompressed", engine.ErrMalformed)
	case data[0] != '{' && data[0] != '[':
		return doc, fmt.Errorf("%w: want a JSON object in UTF-8, or nothing; got %.32q", engine.ErrMalformed, data)
	}
	if !json.Valid(data) {
		if data = quoteNonFinite(data); !json.Valid(data) {
			return doc, fmt.Errorf("%w: %w", engine.ErrMalformed, json.Unmarshal(data, new(struct{})))
		}
	}
	return gjson.Parse(string(data)), nil
}

// quoteNonFinite puts quotes around the words that Python's json.dumps and C's printf
// write for a number that is not finite. JSON has none, and protobuf's mapping quotes them.
func quoteNonFinite(data []byte) []byte {
	out := make([]byte, 0, len(data)+16)
	for len(data) > 0 {
		n := tokenSize(data)
		if word := strings.ToLower(strings.TrimLeft(string(data[:n]), "+-")); slices.Contains([]string{"nan", "inf", "infinity"}, word) {
			out = fmt.Appendf(out, `"%s"`, data[:n])
		} else {
			out = append(out, data[:n]...)
		}
		data = data[n:]
	}
	return out
}

// tokenSize returns the size of the string or bare word that data starts with, or 1.
func tokenSize(data []byte) (n int) {
	if data[0] != '"' {
		for n < len(data) && strings.IndexByte("\"{}[]:, \t\r\n", data[n]) < 0 {
			n++
		}
		return max(n, 1)
	}
	for n = 1; n < len(data) && data[n] != '"'; n++ {
		if data[n] == '\\' {
			n++
		}
	}
	return min(n+1, len(data))
}
