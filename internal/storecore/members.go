package storecore

import (
	"reflect"
	"strconv"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"github.com/vitals/vitals/engine"
)

// Reflection over a stream's forty fields is most of the time that it takes to store or
// restore a million of them. So the members that most values have are listed here, and a
// value with any other is left to encoding/json. Both give JSON that means the same.

var streamMembers = members[engine.Stream]{
	text("id", func(s *engine.Stream) *string { return &s.ID }),
	state("state", func(s *engine.Stream) *engine.State { return &s.State }),
	cause("cause", func(s *engine.Stream) *engine.Cause { return &s.Cause }),
	instant("since", func(s *engine.Stream) *time.Time { return &s.Since }),
	number("rev", 1, func(s *engine.Stream) *uint64 { return &s.Rev }),
	text("source", func(s *engine.Stream) *string { return &s.Source }),
	instant("last_beat", func(s *engine.Stream) *time.Time { return &s.LastBeat }),
	instant("last_progress", func(s *engine.Stream) *time.Time { return &s.LastProgress }),
	number("stuck_count", 1, func(s *engine.Stream) *int { return &s.StuckCount }),
	number("incarnation", 1, func(s *engine.Stream) *uint64 { return &s.Incarnation }),
	number("seq", 1, func(s *engine.Stream) *uint64 { return &s.Seq }),
	number("progress_counter", 1, func(s *engine.Stream) *uint64 { return &s.Progress }),
	text("current_activity", func(s *engine.Stream) *string { return &s.Activity }),
	number("interval_ms", time.Millisecond, func(s *engine.Stream) *time.Duration { return &s.Interval }),
	number("timeout_ms", time.Millisecond, func(s *engine.Stream) *time.Duration { return &s.Timeout }),
	number("declared_ms", time.Millisecond, func(s *engine.Stream) *time.Duration { return &s.Declared }),
	text("path", func(s *engine.Stream) *string { return &s.Path }),
	flag("idle", func(s *engine.Stream) *bool { return &s.Idle }),
	flag("busy", func(s *engine.Stream) *bool { return &s.Busy }),
	flag("replies", func(s *engine.Stream) *bool { return &s.Replies }),
	flag("expected", func(s *engine.Stream) *bool { return &s.Expected }),
	flag("mass", func(s *engine.Stream) *bool { return &s.Mass }),
	flag("was_dead", func(s *engine.Stream) *bool { return &s.WasDead }),
	flag("says_busy", func(s *engine.Stream) *bool { return &s.SaysBusy }),
	flag("backs_off", func(s *engine.Stream) *bool { return &s.BacksOff }),
	flag("stale", func(s *engine.Stream) *bool { return &s.Stale }),
	flag("ended", func(s *engine.Stream) *bool { return &s.Ended }),
	number("stalled_ms", time.Millisecond, func(s *engine.Stream) *time.Duration { return &s.Stalled }),
	entries("labels", func(s *engine.Stream) *map[string]string { return &s.Labels }, func(v gjson.Result) (string, bool) {
		return strings.Clone(v.Str), v.Type == gjson.String
	}),
	entries("gauges", func(s *engine.Stream) *map[string]float64 { return &s.Gauges }, func(v gjson.Result) (float64, bool) {
		return v.Num, v.Type == gjson.Number
	}),
}

var changeMembers = members[change]{
	number("v", 1, func(c *change) *int { return &c.Version }),
	number("n", 1, func(c *change) *int { return &c.N }),
	number("rev", 1, func(c *change) *uint64 { return &c.Rev }),
	instant("time", func(c *change) *time.Time { return &c.Time }),
	cause("cause", func(c *change) *engine.Cause { return &c.Cause }),
	state("from", func(c *change) *engine.State { return &c.From }),
	flag("moved", func(c *change) *bool { return &c.Moved }),
	state("state", func(c *change) *engine.State { return &c.State }),
	flag("mass", func(c *change) *bool { return &c.Mass }),
	number("incarnation", 1, func(c *change) *uint64 { return &c.Incarnation }),
	text("activity", func(c *change) *string { return &c.Activity }),
}

// A member is one field of a T, and its JSON.
type member[T any] struct {
	name string
	// move appends the name, the value and a comma unless the field is zero, and zeroes it.
	move func(json []byte, from *T) []byte
	read func(into *T, value gjson.Result) (ok bool)
}

type members[T any] []member[T]

// encode appends the JSON of v.
func (list members[T]) encode(json []byte, v T) []byte {
	rest, start := v, len(json)
	json = append(json, '{')
	for _, m := range list {
		json = m.move(json, &rest)
	}
	if end := len(json) - 1; end > start && reflect.ValueOf(&rest).Elem().IsZero() {
		return append(json[:end], '}')
	}
	return append(json[:start], Encode(v)...)
}

// decode reads a JSON object into a zero v, and reports false if encoding/json must do so.
func (list members[T]) decode(object gjson.Result, v *T) (ok bool) {
	if ok = object.IsObject() && gjson.Valid(object.Raw); !ok {
		return false
	}
	object.ForEach(func(name, value gjson.Result) bool {
		for len(list) > 0 && list[0].name != name.Str { // encode writes them in order
			list = list[1:]
		}
		ok = len(list) > 0 && list[0].read(v, value)
		return ok
	})
	return ok
}

func newMember[T any, F comparable](name string, field func(*T) *F, write func([]byte, F) []byte, read func(gjson.Result, *F) bool) member[T] {
	label := `"` + name + `":`
	return member[T]{
		name: name,
		move: func(json []byte, from *T) []byte {
			var zero F
			if f := field(from); *f != zero {
				json, *f = append(write(append(json, label...), *f), ','), zero
			}
			return json
		},
		read: func(into *T, value gjson.Result) bool { return read(value, field(into)) },
	}
}

func text[T any](name string, field func(*T) *string) member[T] {
	return newMember(name, field, gjson.AppendJSONString, func(v gjson.Result, s *string) bool {
		*s = strings.Clone(v.Str) // or it would keep the whole value alive
		return v.Type == gjson.String
	})
}

func flag[T any](name string, field func(*T) *bool) member[T] {
	return newMember(name, field, strconv.AppendBool, func(v gjson.Result, b *bool) bool {
		*b = v.Type == gjson.True
		return *b
	})
}

// number is for a field that is never negative.
func number[T any, N ~int | ~int64 | ~uint64](name string, unit N, field func(*T) *N) member[T] {
	write := func(json []byte, n N) []byte { return strconv.AppendUint(json, uint64(n/unit), 10) }
	return newMember(name, field, write, func(v gjson.Result, n *N) bool {
		units, err := strconv.ParseUint(v.Raw, 10, 64)
		*n = N(units) * unit
		return err == nil
	})
}

func instant[T any](name string, field func(*T) *time.Time) member[T] {
	write := func(json []byte, t time.Time) []byte {
		return append(t.AppendFormat(append(json, '"'), time.RFC3339Nano), '"')
	}
	return newMember(name, field, write, func(v gjson.Result, t *time.Time) bool {
		var err error
		*t, err = time.Parse(time.RFC3339, v.Str)
		return err == nil
	})
}

func state[T any](name string, field func(*T) *engine.State) member[T] {
	write := func(json []byte, s engine.State) []byte { return gjson.AppendJSONString(json, s.String()) }
	return newMember(name, field, write, func(v gjson.Result, s *engine.State) bool { return s.UnmarshalText([]byte(v.Str)) == nil })
}

func cause[T any](name string, field func(*T) *engine.Cause) member[T] {
	write := func(json []byte, c engine.Cause) []byte { return gjson.AppendJSONString(json, c.String()) }
	return newMember(name, field, write, func(v gjson.Result, c *engine.Cause) bool { return c.UnmarshalText([]byte(v.Str)) == nil })
}

func entries[T any, V string | float64](name string, field func(*T) *map[string]V, read func(gjson.Result) (V, bool)) member[T] {
	return member[T]{
		name: name,
		move: func(json []byte, from *T) []byte {
			if m := field(from); len(*m) > 0 {
				json, *m = append(append(append(json, `"`+name+`":`...), Encode(*m)...), ','), nil
			}
			return json
		},
		read: func(into *T, object gjson.Result) bool {
			m, ok := map[string]V{}, object.IsObject()
			object.ForEach(func(name, value gjson.Result) bool {
				m[strings.Clone(name.Str)], ok = read(value)
				return ok
			})
			*field(into) = m
			return ok
		},
	}
}
