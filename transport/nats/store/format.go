package store

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"maps"
	"time"

	"github.com/tidwall/gjson"

	"github.com/vitals/vitals/engine"
)

// version is in every value. Raise it for a change that an older release would
// misread, and keep reading testdata/v1.jsonl.
const version = 1

const leaseKey = "lease"

// streamKey encodes an id in the few characters that a key may have.
func streamKey(id string) string { return "stream." + base64.RawURLEncoding.EncodeToString([]byte(id)) }

// A lease says who leads. Every commit rewrites it.
type lease struct {
	Version int `json:"v"`
	// Origin is drawn by a bucket's first leader, and Term by each.
	Origin string `json:"origin"`
	Term   string `json:"term"`
	// Holder is empty once the leader has given the lease up.
	Holder     string `json:"holder"`
	DurationMS int64  `json:"duration_ms"`
	// Streams is how many records the bucket has at least, or zero in mid-change.
	Streams int `json:"streams"`
	// Behind is set while the leader has changes that this commit lacks.
	Behind bool `json:"behind,omitzero"`
	// Eras count forgotten streams, so that an id which comes back does not get
	// its old event ids again. There are many so that each seldom changes.
	Eras [64]uint64 `json:"eras"`
}

func (l *lease) era(id string) *uint64 {
	return &l.Eras[crc32.ChecksumIEEE([]byte(id))%uint32(len(l.Eras))]
}

// A record is a stream as of its last change.
type record struct {
	Version int    `json:"v"`
	ID      string `json:"id"`
	// Verdict is the id of the last verdict, from which the next one's is derived.
	Verdict string `json:"verdict"`

	State engine.State `json:"state"`
	Cause engine.Cause `json:"cause,omitzero"`
	Since time.Time    `json:"since"`
	Rev   uint64       `json:"rev"`
	Mass  bool         `json:"mass,omitzero"`

	Expected bool              `json:"expected,omitzero"`
	Interval time.Duration     `json:"interval_ns"`
	Declared time.Duration     `json:"declared_ns,omitzero"`
	Labels   map[string]string `json:"labels,omitempty"`

	LastBeat     time.Time     `json:"last_beat,omitzero"`
	LastProgress time.Time     `json:"last_progress,omitzero"`
	Incarnation  uint64        `json:"incarnation,omitzero"`
	Seq          uint64        `json:"seq,omitzero"`
	Progress     uint64        `json:"progress,omitzero"`
	StuckCount   int           `json:"stuck_count,omitzero"`
	Activity     string        `json:"activity,omitzero"`
	Idle         bool          `json:"idle,omitzero"`
	Waiting      bool          `json:"waiting,omitzero"`
	Stalled      time.Duration `json:"stalled_ns,omitzero"`
	Error        string        `json:"error,omitzero"`

	// Silence is there only between two leaders. See storeSilences.
	Silence time.Duration `json:"silence_ns,omitzero"`
}

func recordOf(s engine.Stream, verdict string) record {
	return record{
		Version: version, ID: s.ID, Verdict: verdict,
		State: s.State, Cause: s.Cause, Since: s.Since, Rev: s.Rev, Mass: s.Mass,
		Expected: s.Expected, Interval: s.Interval, Declared: s.Declared, Labels: s.Labels,
		LastBeat: s.LastBeat, LastProgress: s.LastProgress, Incarnation: s.Incarnation, Seq: s.Seq,
		Progress: s.Progress, StuckCount: s.StuckCount, Activity: s.Activity,
		Idle: s.Idle, Waiting: s.Waiting, Stalled: s.Stalled, Error: s.Error,
	}
}

func (r record) stream() engine.Stream {
	return engine.Stream{
		ID:    r.ID,
		State: r.State, Cause: r.Cause, Since: r.Since, Rev: r.Rev, Mass: r.Mass,
		Expected: r.Expected, Interval: r.Interval, Declared: r.Declared, Labels: r.Labels,
		LastBeat: r.LastBeat, LastProgress: r.LastProgress, Incarnation: r.Incarnation, Seq: r.Seq,
		Progress: r.Progress, StuckCount: r.StuckCount, Activity: r.Activity,
		Idle: r.Idle, Waiting: r.Waiting, Stalled: r.Stalled, Error: r.Error, Silence: r.Silence,
	}
}

// sameVerdict reports whether r has s in the same state and incarnation.
func (r record) sameVerdict(s engine.Stream) bool {
	return r.State == s.State && r.Incarnation == s.Incarnation
}

// sameSettings reports whether r has what Expect or a sender has set on s.
func (r record) sameSettings(s engine.Stream) bool {
	return r.Expected == s.Expected && r.Declared == s.Declared && maps.Equal(r.Labels, s.Labels)
}

func encode[T lease | record | request | Event](v T) []byte {
	data, _ := json.Marshal(v) // fails only for a year past 9999
	return data
}

func decode[T lease | record | request](data []byte) (v T, err error) {
	err = json.Unmarshal(data, &v)
	switch got := gjson.GetBytes(data, "v").Int(); {
	case got > version:
		return v, fmt.Errorf("it is in format %d, and this release reads up to %d: upgrade vitals", got, version)
	case err == nil && got < 1:
		return v, fmt.Errorf("it has no format version: %.64q", data)
	}
	return v, err
}
