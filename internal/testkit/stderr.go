package testkit

import (
	"bytes"
	"os"
	"sync"
	"testing"
)

// A Stderr is a real pipe for a child's log, whose reader can stall or hang up.
type Stderr struct {
	// File is the end to give the child. It serves any number of them.
	File *os.File

	text    Buffer
	reader  *os.File
	stalls  chan chan struct{} // each is closed to resume
	writing sync.WaitGroup
}

// NewStderr returns a pipe that is read until the test ends. Children that write to
// it must have ended by then.
func NewStderr(tb testing.TB) *Stderr {
	tb.Helper()
	r, w, err := os.Pipe()
	Must(tb, err)
	s := &Stderr{File: w, reader: r, stalls: make(chan chan struct{})}
	var reading sync.WaitGroup
	reading.Go(func() { s.read(tb.Context().Done()) })
	tb.Cleanup(func() {
		s.HangUp()
		s.writing.Wait()
		_ = w.Close()
		reading.Wait()
	})
	return s
}

// String returns what has been read.
func (s *Stderr) String() string { return s.text.String() }

// HangUp closes the reading end.
func (s *Stderr) HangUp() { _ = s.reader.Close() }

// Stall fills the pipe, and leaves it unread until resume is called.
func (s *Stderr) Stall() (resume func()) {
	s.writing.Go(func() { _, _ = s.File.Write(make([]byte, stallBytes)) })
	resumed := make(chan struct{})
	s.stalls <- resumed
	return func() { close(resumed) }
}

// stallBytes is how many zeros Stall writes: more than a pipe holds.
const stallBytes = 2 << 20

// read keeps all but the zeros, and stalls at the first of each run of them.
func (s *Stderr) read(ended <-chan struct{}) {
	buf, zeros := make([]byte, 4096), 0
	for {
		n, err := s.reader.Read(buf)
		if err != nil {
			return
		}
		text := bytes.ReplaceAll(buf[:n], []byte{0}, nil)
		_, _ = s.text.Write(text)
		if len(text) < n && zeros%stallBytes == 0 {
			select {
			case <-<-s.stalls:
			case <-ended:
			}
		}
		zeros += n - len(text)
	}
}
