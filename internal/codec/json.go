package codec

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strconv"
	"time"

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
	})
}

// DecodeJSON reads one beat, which is bare if data is empty. It fails with
// [engine.ErrTooLarge] or [engine.ErrMalformed], and leaves other checks to the engine.
//
// It reads what protobuf's JSON mapping allows, and also what scripts
// really send: fractions of a millisecond, numbers as labels, null for a reading
// that is NaN, and text cut in the middle of a character. Protojson would refuse
// the whole beat for those, and the worker would be taken for dead.
func DecodeJSON(data []byte) (engine.Beat, error) {
	var b engine.Beat
	if len(data) > MaxMessage {
		return b, errTooLarge
	}
	data = bytes.TrimSpace(bytes.TrimPrefix(data, []byte("\uFEFF")))
	if len(data) == 0 {
		return b, nil
	}
	if data[0] != '{' {
		return b, fmt.Errorf("%w: want a JSON object in UTF-8, or nothing; got %.32q", engine.ErrMalformed, data)
	}
	if !json.Valid(data) {
		return b, fmt.Errorf("%w: %w", engine.ErrMalformed, json.Unmarshal(data, new(struct{})))
	}

	var err error
	gjson.Parse(string(data)).ForEach(func(key, v gjson.Result) bool {
		if v.Type == gjson.Null {
			return true
		}
		if err = setField(&b, key.Str, v); err != nil {
			err = fmt.Errorf("%w: %s is %.40q: %w", engine.ErrMalformed, key.Str, v.String(), err)
		}
		return err == nil
	})
	return b, err
}

func setField(b *engine.Beat, name string, v gjson.Result) (err error) {
	switch name {
	case "id":
		b.ID, err = asText(v)
	case "incarnation":
		b.Incarnation, err = asCount(v)
	case "seq":
		b.Seq, err = asCount(v)
	case "interval_ms", "intervalMs":
		b.Interval, err = asMillis(v)
	case "progress_counter", "progressCounter":
		b.Progress, err = asCount(v)
	case "current_activity", "currentActivity":
		b.Activity, err = asText(v)
	case "idle":
		b.Idle, err = asBool(v)
	case "waiting":
		b.Waiting, err = asBool(v)
	case "stalled_ms", "stalledMs":
		b.Stalled, err = asMillis(v)
	case "goodbye":
		b.Goodbye, err = asBool(v)
	case "error":
		if v.Type != gjson.String { // false or 0 would become a failure
			return errors.New("want a string")
		}
		b.Error = v.Str
	case "labels":
		b.Labels, err = asMap(v, asText)
	case "gauges":
		b.Gauges, err = asMap(v, asNumber)
	}
	return err
}

func asText(v gjson.Result) (string, error) {
	switch v.Type {
	case gjson.String:
		return v.Str, nil
	case gjson.JSON:
		return "", errors.New("want a string")
	default:
		return v.Raw, nil
	}
}

func asBool(v gjson.Result) (bool, error) {
	if !v.IsBool() {
		return false, errors.New("want true or false")
	}
	return v.Bool(), nil
}

func asNumber(v gjson.Result) (float64, error) {
	text, _ := asText(v)
	n, err := strconv.ParseFloat(text, 64)
	if err != nil {
		return 0, errors.New("want a number")
	}
	return n, nil
}

func asCount(v gjson.Result) (uint64, error) {
	text, _ := asText(v)
	if n, err := strconv.ParseUint(text, 10, 64); err == nil {
		return n, nil
	}
	// Such as 2.0 and 1e3. Rounding a fraction could hide progress.
	if n, err := asNumber(v); err == nil && n >= 0 && n <= 1<<64 && n == math.Trunc(n) {
		return uint64(min(n, 1<<64-2048)), nil
	}
	return 0, errors.New("want a whole number from 0 to 2^64-1")
}

func asMillis(v gjson.Result) (time.Duration, error) {
	n, err := asNumber(v)
	if err != nil || !(n >= 0) {
		return 0, errors.New("want a number of milliseconds, not negative")
	}
	return fromMillis(uint64(min(math.Round(n), 1<<63))), nil
}

func asMap[V string | float64](v gjson.Result, as func(gjson.Result) (V, error)) (m map[string]V, err error) {
	if !v.IsObject() {
		return nil, errors.New("want an object")
	}
	m = map[string]V{}
	v.ForEach(func(key, entry gjson.Result) bool {
		if entry.Type == gjson.Null {
			return true
		}
		if m[key.Str], err = as(entry); err != nil {
			err = fmt.Errorf("for %.64q, %w", key.Str, err)
		}
		return err == nil
	})
	return m, err
}
