package sse

import (
	"cmp"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	gosse "github.com/tmaxmax/go-sse"

	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/internal/testkit"
)

func parseAll(p *parser) (events []Event, err error) {
	for {
		ev, err := p.next()
		if err != nil {
			return events, err
		}
		events = append(events, ev)
	}
}

// rules are those of the HTML standard's "Interpreting an event stream".
var rules = map[string]struct {
	text   string
	want   []Event
	cursor string
	retry  time.Duration
}{
	"lines of data are joined":    {text: "data: a\ndata: b\n\n", want: []Event{{"message", "a\nb", ""}}},
	"any line ending":             {text: "data: a\rdata: b\r\ndata: c\n\r\ndata: d\r\r", want: []Event{{"message", "a\nb\nc", ""}, {"message", "d", ""}}},
	"one space is dropped":        {text: "data:a\ndata:  b\ndata:\tc\n\n", want: []Event{{"message", "a\n b\n\tc", ""}}},
	"the first colon counts":      {text: "data: a: b\n\n", want: []Event{{"message", "a: b", ""}}},
	"a field needs no colon":      {text: "data\n\ndata\ndata\n\n", want: []Event{{"message", "", ""}, {"message", "\n", ""}}},
	"one mark is dropped":         {text: "\uFEFFdata: a\n\n\uFEFFdata: b\n\n", want: []Event{{"message", "a", ""}}},
	"a second mark is not":        {text: "\uFEFF\uFEFFdata: a\n\n"},
	"nor one after a blank line":  {text: "\n\uFEFFdata: a\n\n"},
	"comments and strange fields": {text: ": hi\nData: x\ndata : x\n data: x\ndata: a\n\n", want: []Event{{"message", "a", ""}}},
	"a name lasts one event":      {text: "event: x\nevent: y\ndata: a\n\ndata: b\n\n", want: []Event{{"y", "a", ""}, {"message", "b", ""}}},
	"no data, no event":           {text: "event: x\n\ndata: a\n\n", want: []Event{{"message", "a", ""}}},
	"an id persists":              {text: "id: 1\ndata: a\n\ndata: b\n\n", want: []Event{{"message", "a", "1"}, {"message", "b", "1"}}, cursor: "1"},
	"an id needs no data":         {text: "id: 1\n\n", cursor: "1"},
	"an empty id clears":          {text: "id: 1\n\nid\ndata: a\n\n", want: []Event{{"message", "a", ""}}},
	"an id with NUL is ignored":   {text: "id: 1\nid: 2\x00\n\n", cursor: "1"},
	"an unfinished event is lost": {text: "id: 1\n\nid: 2\ndata: a\n", cursor: "1"},
	"retry is digits":             {text: "retry: 1500\nretry: +2\nretry: 3s\nretry: -4\nretry:\nretry: 1_0\n", retry: 1500 * time.Millisecond},
	"retry has a floor":           {text: "retry: 0\n", retry: 100 * time.Millisecond},
}

func TestParserFollowsTheStandard(t *testing.T) {
	for name, c := range rules {
		t.Run(name, func(t *testing.T) {
			for _, r := range []io.Reader{strings.NewReader(c.text), iotest.OneByteReader(strings.NewReader(c.text))} {
				p := newParser(r, "", 100)
				events, err := parseAll(p)
				testkit.ErrorIs(t, err, io.EOF)
				testkit.Equal(t, events, c.want)
				testkit.Equal(t, p.cursor, c.cursor)
				testkit.Equal(t, p.retry, c.retry)
			}
		})
	}
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

func TestParserDoesNotWaitForWhatMayFollowACR(t *testing.T) {
	more := readerFunc(func([]byte) (int, error) {
		t.Error("it read past a whole event")
		return 0, io.EOF
	})
	ev, err := newParser(io.MultiReader(strings.NewReader("data: a\r\n\r"), more), "", 100).next()
	testkit.Must(t, err)
	testkit.Equal(t, ev.Data, "a")
}

func TestParserLimitsDataAndNotKeepAlives(t *testing.T) {
	const limit = 1000
	line := func(n int) string { return "data: " + strings.Repeat("x", n) + "\n" }
	for text, want := range map[string]error{
		strings.Repeat(": ping\n", limit) + strings.Repeat("\n", limit) + line(limit) + "\n": nil,
		line(limit+1) + "\n":                         engine.ErrTooLarge,
		line(9*limit) + "\n":                         engine.ErrTooLarge,
		strings.Repeat("data\n", 2*limit) + "\n":     engine.ErrTooLarge,
		line(limit/2) + line(limit/2) + "\n":         engine.ErrTooLarge,
		": " + strings.Repeat("x", 9*limit) + "\n\n": engine.ErrTooLarge,
	} {
		if _, err := newParser(strings.NewReader(text), "", limit).next(); !errors.Is(err, want) {
			t.Errorf("%.20q (%d bytes): got %v, want %v", text, len(text), err, want)
		}
	}
}

// byGoSSE reads text with an independent parser. That one also yields events with
// no data, which the standard drops, so empty ones are left out of comparisons.
func byGoSSE(t *testing.T, text string) (events []Event) {
	if strings.IndexAny(text, "\r\n") == 0 {
		text = ":" + text // go-sse skips blank lines before it looks for a byte order mark
	}
	for ev, err := range gosse.Read(strings.NewReader(text), &gosse.ReadConfig{MaxEventSize: len(text) + 64}) {
		testkit.Must(t, err)
		events = append(events, Event{cmp.Or(ev.Type, "message"), ev.Data, ev.LastEventID})
	}
	return withData(events)
}

func withData(events []Event) (kept []Event) {
	for _, ev := range events {
		if ev.Data != "" {
			kept = append(kept, ev)
		}
	}
	return kept
}

// FuzzParser holds the parser to go-sse's reading, however the bytes arrive.
func FuzzParser(f *testing.F) {
	for _, c := range rules {
		f.Add(c.text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		whole, err := parseAll(newParser(strings.NewReader(text), "", len(text)))
		testkit.ErrorIs(t, err, io.EOF)
		trickled, _ := parseAll(newParser(iotest.OneByteReader(strings.NewReader(text)), "", len(text)))
		testkit.Equal(t, trickled, whole)
		testkit.Equal(t, withData(whole), byGoSSE(t, text))
	})
}

// FuzzEvent checks that no text can break out of its event.
func FuzzEvent(f *testing.F) {
	f.Add("", "", "")
	f.Add("x", " a\r\n\nevent: forged\rdata: b\n", " 1")
	f.Add("x\ndata: forged", "a", "1")
	f.Add("x", "a", "1\x00")
	f.Fuzz(func(t *testing.T, name, data, id string) {
		b, err := Event{name, data, id}.encode(nil)
		if err != nil {
			testkit.Contains(t, err.Error(), "control character")
			return
		}
		want := []Event{{cmp.Or(name, "message"), strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(data), id}}
		got, _ := parseAll(newParser(strings.NewReader(string(b)), "", len(b)))
		testkit.Equal(t, got, want)
		testkit.Equal(t, byGoSSE(t, string(b)), withData(want))
	})
}
