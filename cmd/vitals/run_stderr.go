package main

import (
	"bytes"
	"io"
	"slices"
	"sync"
	"time"
)

// runStderr shares stderr between the command and us. While the command is in the
// middle of a line, ours wait for its end.
type runStderr struct {
	w io.Writer
	// patience is how long a heartbeat waits before it breaks the line. Zero means
	// for ever, which suits a terminal: there the line may be a prompt.
	patience time.Duration

	mu      sync.Mutex
	midLine bool
	notices []byte
	beat    []byte      // only the latest is worth showing
	overdue *time.Timer // runs while a heartbeat waits
}

// Write takes the command's output.
func (s *runStderr) Write(p []byte) (n int, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if end := bytes.IndexByte(p, '\n') + 1; end > 0 && len(s.notices)+len(s.beat) > 0 {
		if n, err = s.w.Write(p[:end]); err != nil {
			return n, err
		}
		s.midLine, p = false, p[end:]
		s.flush()
	}
	if len(p) == 0 {
		return n, nil
	}
	s.midLine = p[len(p)-1] != '\n'
	more, err := s.w.Write(p)
	return n + more, err
}

func (s *runStderr) heartbeat(line []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.beat = slices.Clone(line)
	if s.flush(); s.beat != nil && s.patience > 0 && s.overdue == nil {
		s.overdue = time.AfterFunc(s.patience, func() {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.breakLine()
		})
	}
}

// breakLine ends the command's line for it, if any of ours are waiting.
func (s *runStderr) breakLine() {
	if len(s.notices)+len(s.beat) > 0 {
		s.midLine, s.notices = false, append([]byte("\n"), s.notices...)
		s.flush()
	}
}

func (s *runStderr) notice(text string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.notices = append(s.notices, "vitals: "+text+"\n"...)
	s.flush()
}

func (s *runStderr) flush() {
	if lines := slices.Concat(s.notices, s.beat); !s.midLine && len(lines) > 0 {
		_, _ = s.w.Write(lines) // the command's own next write will meet the same fault
		if s.overdue != nil {
			s.overdue.Stop()
		}
		s.notices, s.beat, s.overdue = nil, nil, nil
	}
}

// close writes the last notices. A blocked stderr cannot keep us from exiting.
func (s *runStderr) close(notices []string) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		for _, text := range notices {
			s.notice(text)
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		s.beat = nil
		s.breakLine() // it will never be finished
	}()
	select {
	case <-done:
	case <-time.After(time.Second):
	}
}

// A runWriter is a writer that cannot fail.
type runWriter func([]byte)

func (f runWriter) Write(p []byte) (int, error) {
	f(p)
	return len(p), nil
}
