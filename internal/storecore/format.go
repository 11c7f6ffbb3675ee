package storecore

import (
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/tidwall/gjson"

	"github.com/vitals/vitals/engine"
)

// Version is the stored format, and is in every value. Raise it for a change that an
// older release would misread, and keep reading the fixtures of all earlier ones.
const Version = 2

// A Record is a stream as it is stored.
type Record struct {
	engine.Stream

	// verdict is the id of the last verdict or bad news. The next one's derives from it.
	verdict string
	// changes counts the stream's changes, and last is the JSON of the latest. The
	// others have entries of their own, so that a new stream costs only one write.
	changes int
	last    json.RawMessage
	// silentFrom, if set, is the [Head.Counted] at which the stream's silence began.
	silentFrom *time.Duration
}

// streamAt returns the stream with its silence, in a store that has counted so far.
func (r Record) streamAt(counted time.Duration) engine.Stream {
	if r.silentFrom != nil {
		r.Silence = max(0, counted-*r.silentFrom)
	}
	return r.Stream
}

// encode returns the record's value, with the given gist.
func (r Record) encode(gist string) []byte {
	value := make([]byte, 0, 448+len(r.last))
	value = fmt.Appendf(value, `{"v":%d,"gist":"%s","changes":%d,"verdict":`, Version, gist, r.changes)
	value = gjson.AppendJSONString(value, r.verdict)
	if r.silentFrom != nil {
		value = fmt.Appendf(value, `,"silent_from_ns":%d`, *r.silentFrom)
	}
	if r.last != nil {
		value = append(append(value, `,"last":`...), r.last...)
	}
	r.Silence = 0
	return append(streamMembers.encode(append(value, `,"stream":`...), r.Stream), '}')
}

// DecodeRecord reads the value of the stream id, in any format.
func DecodeRecord(id string, value []byte) (r Record, err error) {
	switch gjson.GetBytes(value, "v").Int() {
	case 1:
		r, err = decodeFormat1(value)
	case Version:
		// Picking the members apart spares two passes over each of a million streams.
		gjson.ParseBytes(value).ForEach(func(name, member gjson.Result) bool {
			switch name.Str {
			case "verdict":
				r.verdict = member.Str
			case "changes":
				r.changes = int(member.Int())
			case "silent_from_ns":
				r.silentFrom = new(time.Duration(member.Int()))
			case "last":
				r.last = json.RawMessage(member.Raw)
			case "stream":
				if !streamMembers.decode(member, &r.Stream) {
					err = r.UnmarshalJSON([]byte(member.Raw))
				}
			}
			return true
		})
	default:
		_, err = Decode[struct{}](value)
	}
	if err == nil && (r.ID != id || r.State == 0) {
		err = fmt.Errorf("it is not a record of %.64q", id)
	}
	return r, err
}

// Gist returns a hash of the verdict and settings in a record's value, without decoding
// it. It is empty for format 1.
func Gist(value []byte) string { return gjson.GetBytes(value, "gist").Str }

// hasSilence reports whether a value of the present format says when a silence began.
func hasSilence(value []byte) bool { return gjson.GetBytes(value, "silent_from_ns").Exists() }

// DecodeHead reads a head, or the lease of format 1.
func DecodeHead(value []byte) (Head, error) {
	head, err := Decode[Head](value)
	if err != nil {
		err = fmt.Errorf("%w: its head: %w", ErrUnreadable, err)
	}
	return head, err
}

// Decode reads a JSON value that gives its format in "v", unless that is too new.
func Decode[T any](value []byte) (v T, err error) {
	err = json.Unmarshal(value, &v)
	switch got := gjson.GetBytes(value, "v").Int(); {
	case got > Version:
		return v, fmt.Errorf("it is in format %d, and this release reads up to %d: upgrade vitals", got, Version)
	case err == nil && got < 1:
		return v, fmt.Errorf("it has no format version: %.64q", value)
	}
	return v, err
}

// Encode returns the JSON of a value that is to be stored or sent.
func Encode[T any](v T) []byte {
	value, _ := json.Marshal(v) // fails only for a year past 9999
	return value
}

// Fit returns the encoding of ev in at most limit bytes, or in any number if limit is
// zero. It leaves out what can best be spared, and reports false if that had to include
// the labels.
func Fit(ev engine.Event, limit int, encode func(engine.Event) []byte) (value []byte, labeled bool) {
	if value = encode(ev); limit == 0 || len(value) <= limit {
		return value, true
	}
	return slim(ev, limit, encode)
}

func slim(ev engine.Event, limit int, encode func(engine.Event) []byte) (value []byte, labeled bool) {
	steps := []func(*engine.Stream){
		func(st *engine.Stream) { st.Gauges = nil },
		func(st *engine.Stream) { cutStalls(st, func(s *engine.Stall) { s.Stack = cutText(s.Stack, 256) }) },
		func(st *engine.Stream) {
			cutStalls(st, func(s *engine.Stall) { s.Stack, s.Activity = "", cutText(s.Activity, 32) })
		},
		func(st *engine.Stream) {
			st.Activity, st.Error = cutText(st.Activity, 64), cutText(st.Error, 64)
			ev.Error, ev.Reason = cutText(ev.Error, 64), cutText(ev.Reason, 64)
		},
		func(st *engine.Stream) { st.Labels = nil }, // the next beat brings the sender's again
		func(st *engine.Stream) { labeled, st.Policy.Labels = len(st.Policy.Labels) == 0, nil },
	}
	labeled = true
	for value = encode(ev); len(value) > limit && len(steps) > 0; value, steps = encode(ev), steps[1:] {
		steps[0](&ev.Stream)
	}
	return value, labeled
}

func cutStalls(st *engine.Stream, cut func(*engine.Stall)) {
	st.Stalls = slices.Clone(st.Stalls)
	for i := range st.Stalls {
		cut(&st.Stalls[i])
	}
}

func cutText(text string, runes int) string { return fmt.Sprintf("%.*s", runes, text) }

// decodeFormat1 reads a record of format 1. That does not say whose interval and labels
// it holds. Taking them for the sender's keeps them in force, and makes no job recur.
func decodeFormat1(value []byte) (Record, error) {
	v, err := Decode[struct {
		ID           string            `json:"id"`
		Verdict      string            `json:"verdict"`
		State        engine.State      `json:"state"`
		Cause        engine.Cause      `json:"cause"`
		Since        time.Time         `json:"since"`
		Rev          uint64            `json:"rev"`
		Mass         bool              `json:"mass"`
		Expected     bool              `json:"expected"`
		Interval     time.Duration     `json:"interval_ns"`
		Declared     time.Duration     `json:"declared_ns"`
		Labels       map[string]string `json:"labels"`
		LastBeat     time.Time         `json:"last_beat"`
		LastProgress time.Time         `json:"last_progress"`
		Incarnation  uint64            `json:"incarnation"`
		Seq          uint64            `json:"seq"`
		Progress     uint64            `json:"progress"`
		StuckCount   int               `json:"stuck_count"`
		Activity     string            `json:"activity"`
		Idle         bool              `json:"idle"`
		Waiting      bool              `json:"waiting"`
		Stalled      time.Duration     `json:"stalled_ns"`
		Error        string            `json:"error"`
		Silence      time.Duration     `json:"silence_ns"`
	}](value)
	r := Record{verdict: v.Verdict, Stream: engine.Stream{
		ID: v.ID, State: v.State, Cause: v.Cause, Since: v.Since, Rev: v.Rev, Mass: v.Mass,
		Expected: v.Expected, Interval: v.Interval, Declared: v.Declared, Labels: v.Labels,
		LastBeat: v.LastBeat, LastProgress: v.LastProgress, Incarnation: v.Incarnation, Seq: v.Seq,
		Progress: v.Progress, StuckCount: v.StuckCount, Activity: v.Activity,
		Idle: v.Idle, Waiting: v.Waiting, Stalled: v.Stalled, Error: v.Error,
		Ended: v.State == engine.Left || v.Cause == engine.CauseFailed,
	}}
	if v.Silence > 0 {
		r.silentFrom = new(-v.Silence) // the count began at zero with format 2
	}
	return r, err
}
