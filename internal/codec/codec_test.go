package codec_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/protojson"

	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/internal/codec"
	"github.com/vitals/vitals/internal/testkit"
	"github.com/vitals/vitals/transport/wire"
	"github.com/vitals/vitals/transport/wire/vitalspb"
)

var fullBeat = engine.Beat{
	ID: "billing-7", Incarnation: 81723, Seq: 12, Progress: 40, Interval: 5 * time.Second, Activity: "rendering",
	Idle: true, Waiting: true, Stalled: time.Second, Goodbye: true, Error: "oops",
	Labels: map[string]string{"owner": "payments"}, Gauges: map[string]float64{"buffered_events": 3},
}

func decodeAll(t *testing.T, messages [][]byte) (beats []engine.Beat) {
	t.Helper()
	for _, m := range messages {
		got, err := decodeBatch(m)
		if len(m) == 0 || m[0] != 0x12 {
			got = make([]engine.Beat, 1)
			got[0], err = codec.DecodeJSON(m)
		}
		testkit.Must(t, err)
		beats = append(beats, got...)
	}
	return beats
}

func TestEveryFieldSurvivesBothForms(t *testing.T) {
	for first, beats := range map[byte][]engine.Beat{'{': {fullBeat}, 0x12: {fullBeat, {ID: "b"}}} {
		messages, err := wire.Encode(beats, wire.MaxMessage)
		testkit.Must(t, err)
		testkit.Equal(t, messages[0][0], first)
		testkit.Equal(t, decodeAll(t, messages), beats)
	}
}

func TestEncodeSplitsAtTheLimitAndSkipsBadBeats(t *testing.T) {
	var good []engine.Beat
	for i := range 100 {
		good = append(good, engine.Beat{ID: fmt.Sprint("worker-", i)})
	}
	messages, err := wire.Encode(append([]engine.Beat{{}, {ID: "big", Activity: strings.Repeat("x", 200)}}, good...), 100)
	testkit.ErrorIs(t, err, engine.ErrBadID)
	testkit.ErrorIs(t, err, engine.ErrTooLarge, `"big"`)
	testkit.Equal(t, decodeAll(t, messages), good)
	for _, m := range messages {
		testkit.Equal(t, len(m) <= 100, true)
	}
}

var writtenByPeople = map[string]engine.Beat{
	"":      {},
	" \r\n": {},
	"\uFEFF{\r\n\t\"progress_counter\": 7\r\n}\r\n":           {Progress: 7},
	`{"progressCounter":"7","intervalMs":5e3,"seq":2.0}`:      {Progress: 7, Interval: 5 * time.Second, Seq: 2},
	`{"seq":18446744073709551615}`:                            {Seq: 1<<64 - 1},
	`{"labels":null,"idle":null,"host":{"a":[1,"}"]}}`:        {},
	`{"timestamp":"1999-01-01T00:00:00Z","gauges":{"g":"2"}}`: {Gauges: map[string]float64{"g": 2}},
	"{\"current_activity\":\"cut \xe2\x82\"}":                 {Activity: "cut \xe2\x82"},
	`{"id":7,"stalled_ms":12.5,"interval_ms":4999.7}`:         {ID: "7", Stalled: 13 * time.Millisecond, Interval: 5 * time.Second},
	`{"labels":{"shard":3,"x":null},"gauges":{"nan":null}}`:   {Labels: map[string]string{"shard": "3"}},
	`{"current_activity":"\ud83d\ude00 \\ud83d \uD83D"}`:      {Activity: "😀 \\ud83d \uFFFD"},
}

func TestJSONAsPeopleWriteIt(t *testing.T) {
	for text, want := range writtenByPeople {
		testkit.Equal(t, decodeAll(t, [][]byte{[]byte(text)}), []engine.Beat{want})
	}
}

func TestRefusalsNameTheirCause(t *testing.T) {
	eng := testkit.Engine(t, engine.Config{})
	src, err := eng.NewSource(engine.SourceConfig{Name: "test"})
	testkit.Must(t, err)
	cases := []struct {
		message string
		err     error
		says    string
	}{
		{`ok`, engine.ErrMalformed, `got "ok"`},
		{`[{"seq":1}]`, engine.ErrMalformed, "a JSON object"},
		{`{"seq":1}{"seq":2}`, engine.ErrMalformed, "after top-level value"},
		{`{"progress_counter":-1}`, engine.ErrMalformed, `progress_counter is "-1": want a whole number`},
		{`{"idle":"yes"}`, engine.ErrMalformed, "idle"},
		{`{"progress_counter":0.5}`, engine.ErrMalformed, "whole number"},
		{`{"gauges":{"load":"high"}}`, engine.ErrMalformed, `for "load", want a number`},
		{"\x12\x7f", engine.ErrMalformed, "not valid protobuf"},
		{`{"interval_ms":18446744073710}`, engine.ErrTooLarge, "32 days"},
		{strings.Repeat(" ", wire.MaxMessage+1), engine.ErrTooLarge, "1048576"},
		{"{\"id\":\"a/\xff\"}", engine.ErrBadID, "not UTF-8"},
		{`{"id":"ab"}`, engine.ErrForbidden, `"a" may not speak for "ab"`},
	}
	for _, tc := range cases {
		testkit.ErrorIs(t, wire.Deliver(src, "a", []byte(tc.message)), tc.err, tc.says)
	}
	testkit.Equal(t, eng.Stats().Refused, map[string]uint64{"malformed": 8, "too_large": 2, "bad_id": 1, "forbidden": 1, "table_full": 0})
	testkit.Equal(t, eng.Streams(), nil)

	sub := eng.Subscribe()
	messages, err := wire.Encode([]engine.Beat{{ID: "a"}, {ID: "b"}, {ID: "a/job"}}, wire.MaxMessage)
	testkit.Must(t, err)
	testkit.ErrorIs(t, wire.Deliver(src, "a", messages[0]), engine.ErrForbidden)
	testkit.Equal(t, testkit.Brief(sub.Drain()), []string{"a joined", "a/job joined"})
}

// What protojson reads is read the same, and what is read survives another trip.
func FuzzJSON(f *testing.F) {
	for text := range writtenByPeople {
		f.Add([]byte(text))
	}
	for _, b := range samples {
		data, err := wire.EncodeJSON(b)
		testkit.Must(f, err)
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, message []byte) {
		got, err := codec.DecodeJSON(message)
		if err != nil && !errors.Is(err, engine.ErrMalformed) {
			t.Fatal(err)
		}
		got, refusal := got.Normalize()

		var p vitalspb.Beat
		if json.Valid(message) && (protojson.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(message, &p) == nil {
			testkit.Must(t, err)
			// Spelled with a point or an exponent, larger numbers are rounded.
			if want, _ := fromGenerated(&p).Normalize(); max(want.Incarnation, want.Seq, want.Progress) < 1<<53 {
				testkit.Equal(t, got, want)
			}
		}
		if err == nil && refusal == nil {
			data, err := wire.EncodeJSON(got)
			testkit.Must(t, err)
			testkit.Equal(t, decodeAll(t, [][]byte{data}), []engine.Beat{got})
		}
	})
}
