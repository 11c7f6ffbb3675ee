package sse

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"strconv"
	"time"

	"github.com/vitals/vitals/engine"
)

// A parser reads one connection by the rules of the HTML standard, "Interpreting
// an event stream", except that bytes which are not UTF-8 are passed on as they are.
type parser struct {
	lines   *bufio.Scanner
	limit   int
	started bool // past the place of a byte order mark
	afterCR bool // so an LF ends no line

	// These outlast the connection.
	cursor string
	retry  time.Duration // zero until the server asks for one
}

// newParser returns a parser that resumes after cursor, and takes events with up
// to limit bytes of data.
func newParser(r io.Reader, cursor string, limit int) *parser {
	p := &parser{lines: bufio.NewScanner(r), limit: limit, cursor: cursor}
	const framing = 64 // a field's name and a line's end
	p.lines.Buffer(nil, limit+framing)
	p.lines.Split(p.splitLine)
	return p
}

// splitLine gives a line that ends in CR at once, since on a live feed the next
// byte may be long in coming. It never gives an unfinished line.
func (p *parser) splitLine(data []byte, _ bool) (advance int, line []byte, err error) {
	start := 0
	if p.afterCR && len(data) > 0 && data[0] == '\n' {
		start = 1
	}
	n := bytes.IndexAny(data[start:], "\r\n")
	if n < 0 {
		return 0, nil, nil
	}
	p.afterCR = data[start+n] == '\r'
	return start + n + 1, data[start : start+n], nil
}

// next returns the next event, or io.EOF. An unfinished event is dropped, and does
// not move the cursor.
func (p *parser) next() (Event, error) {
	var data []byte
	name, id := "", p.cursor
	for len(data) <= p.limit+1 && p.lines.Scan() {
		line := p.lines.Bytes()
		if !p.started {
			line, p.started = bytes.TrimPrefix(line, []byte("\uFEFF")), true
		}
		if len(line) == 0 {
			if p.cursor = id; data != nil {
				return Event{Name: cmp.Or(name, "message"), Data: string(data[:len(data)-1]), ID: id}, nil
			}
			name = ""
			continue
		}
		field, value, _ := bytes.Cut(line, []byte(":"))
		value = bytes.TrimPrefix(value, []byte(" "))
		switch string(field) {
		case "event":
			name = string(value)
		case "data":
			data = append(append(data, value...), '\n')
		case "id":
			if bytes.IndexByte(value, 0) < 0 {
				id = string(value)
			}
		case "retry":
			if ms, err := strconv.ParseUint(string(value), 10, 32); err == nil {
				const soonest = 100 * time.Millisecond // "retry: 0" must not make a busy loop
				p.retry = max(time.Duration(ms)*time.Millisecond, soonest)
			}
		}
	}
	if len(data) > p.limit+1 || errors.Is(p.lines.Err(), bufio.ErrTooLong) {
		return Event{}, fmt.Errorf("%w: an event has over %d bytes", engine.ErrTooLarge, p.limit)
	}
	return Event{}, cmp.Or(p.lines.Err(), io.EOF)
}
