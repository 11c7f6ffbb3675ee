package codec

import (
	"math"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/vitals/vitals/engine"
)

// A scanner reads a batch.
type scanner struct {
	data   []byte
	copied string // of data, once, for all its strings to share
	pos    int
	broken bool

	// The field last scanned. If it is delimited, it is data[start:pos].
	tag, number uint64
	start       int
}

// next reads the next beat into b, reusing its maps. When it reports false, the batch
// has ended or is broken.
func (s *scanner) next(b *engine.Beat) bool {
	for s.scan(len(s.data)) {
		if s.tag == tagBeat {
			reset(b)
			for end := s.enter(); s.scan(end); {
				s.fill(b)
			}
			return !s.broken
		}
	}
	return false
}

func (s *scanner) fill(b *engine.Beat) {
	switch s.tag {
	case tagID:
		b.ID = s.text()
	case tagIncarnation:
		b.Incarnation = s.number
	case tagSeq:
		b.Seq = s.number
	case tagInterval:
		b.Interval = fromMillis(s.number)
	case tagProgress:
		b.Progress = s.number
	case tagActivity:
		b.Activity = s.text()
	case tagIdle:
		b.Idle = s.number != 0
	case tagWaiting:
		b.Waiting = s.number != 0
	case tagStalled:
		b.Stalled = fromMillis(s.number)
	case tagGoodbye:
		b.Goodbye = s.number != 0
	case tagError:
		b.Error = s.text()
	case tagLabel:
		name, text, _ := s.entry()
		put(&b.Labels, name, text)
	case tagGauge:
		name, _, reading := s.entry()
		put(&b.Gauges, name, reading)
	case tagBusy:
		b.Busy = s.number != 0
	case tagPath:
		b.Path = s.text()
	case tagStall:
		b.Stalls = addStall(b.Stalls, s.stall())
	case tagReplies:
		b.Replies = s.number != 0
	case tagCancelled:
		b.Cancelled = s.number
	case tagStarted:
		b.Started = s.number != 0
	case tagBacksOff:
		b.BacksOff = s.number != 0
	case tagPing:
		b.Ping = s.number != 0
	}
}

func (s *scanner) stall() (st engine.Stall) {
	for end := s.enter(); s.scan(end); {
		switch s.tag {
		case tagStallTask:
			st.Task = s.number
		case tagStallActivity:
			st.Activity = s.text()
		case tagStallFor:
			st.For = fromMillis(s.number)
		case tagStallStack:
			st.Stack = s.text()
		case tagStallGivenUp:
			st.GivenUp = s.number != 0
		}
	}
	return st
}

func put[V string | float64](m *map[string]V, name string, value V) {
	if *m == nil {
		*m = map[string]V{}
	}
	(*m)[name] = value
}

func (s *scanner) entry() (name, text string, reading float64) {
	for end := s.enter(); s.scan(end); {
		switch s.tag {
		case tagName:
			name = s.text()
		case tagText:
			text = s.text()
		case tagReading:
			reading = math.Float64frombits(s.number)
		}
	}
	return name, text, reading
}

func (s *scanner) text() string { return s.copied[s.start:s.pos] }

// enter steps into the field last scanned, and returns its end.
func (s *scanner) enter() (end int) {
	s.pos, end = s.start, s.pos
	return end
}

// scan reads one field, unless it has come to end.
func (s *scanner) scan(end int) bool {
	if s.broken || s.pos == end {
		return false
	}
	// Nearly every field starts with a tag of one byte and a number or length of one byte.
	if rest := s.data[s.pos:end]; len(rest) >= 2 && rest[0]|rest[1] < 0x80 {
		s.tag, s.number, s.start = uint64(rest[0]), uint64(rest[1]), s.pos+2
		switch s.tag & 7 {
		case varint:
			s.pos = s.start
			return true
		case delimited:
			s.pos = s.start + int(s.number)
			s.broken = s.pos > end
			return !s.broken
		}
	}
	var n int
	if s.tag, n = protowire.ConsumeVarint(s.data[s.pos:end]); n >= 0 {
		s.pos += n
		switch rest := s.data[s.pos:end]; s.tag & 7 {
		case varint:
			s.number, n = protowire.ConsumeVarint(rest)
		case fixed64:
			s.number, n = protowire.ConsumeFixed64(rest)
		case delimited:
			rest, n = protowire.ConsumeBytes(rest)
			s.start = s.pos + n - len(rest)
		default:
			field, kind := protowire.DecodeTag(s.tag)
			n = protowire.ConsumeFieldValue(field, kind, rest)
		}
	}
	s.pos, s.broken = s.pos+n, n < 0
	return !s.broken
}
