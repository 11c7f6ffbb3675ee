package sse

import (
	"encoding"
	"encoding/json"
	"slices"

	"github.com/tidwall/gjson"

	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/transport/wire"
)

// unmarshalKnown reads an event or a snapshot. A state or cause that only a later monitor
// knows is left zero, so that the rest of the frame is not lost and the watcher goes on.
func unmarshalKnown[T engine.Event | wire.Snapshot](data string, v *T) error {
	if err := json.Unmarshal([]byte(data), v); err == nil || !json.Valid([]byte(data)) {
		return err
	}
	known := []byte(data)
	doc := gjson.Parse(data)
	for _, object := range slices.Concat([]gjson.Result{doc, doc.Get("stream")}, doc.Get("streams").Array()) {
		blankUnknown(known, object.Get("cause"), new(engine.Cause))
		for _, field := range [...]string{"state", "from", "to"} {
			blankUnknown(known, object.Get(field), new(engine.State))
		}
	}
	*v = *new(T)
	return json.Unmarshal(known, v)
}

// blankUnknown overwrites a name in data with "" and spaces, unless kind can read it.
func blankUnknown(data []byte, name gjson.Result, kind encoding.TextUnmarshaler) {
	if name.Type != gjson.String || kind.UnmarshalText([]byte(name.Str)) == nil {
		return
	}
	raw := data[name.Index : name.Index+len(name.Raw)]
	for i := copy(raw, `""`); i < len(raw); i++ {
		raw[i] = ' '
	}
}
