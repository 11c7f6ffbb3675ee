package main

import (
	"bytes"
	"io"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/vitals/vitals/internal/oneline"
)

// runOutput passes a command's output on, and takes it for progress.
type runOutput struct {
	stderr   runStderr
	progress func(status string) // the status is empty if the output has no text
}

// watch returns the writers for the command. If stdout and stderr are one file or
// terminal they are one writer, so that the two stay in order and a heartbeat breaks
// no line of either.
func (o *runOutput) watch(stdout, stderr io.Writer) (_, _ io.Writer) {
	watched := &runStream{w: &o.stderr, progress: o.progress}
	if runSameFile(stdout, stderr) {
		return watched, watched
	}
	return &runStream{w: stdout, progress: o.progress}, watched
}

func runSameFile(a, b io.Writer) bool {
	stat := func(w io.Writer) (info os.FileInfo) {
		if f, ok := w.(*os.File); ok {
			info, _ = f.Stat()
		}
		return info
	}
	return os.SameFile(stat(a), stat(b))
}

// A runStream finds the last line in what passes through it. An unfinished line
// counts, and a carriage return ends one, as in a progress bar.
type runStream struct {
	w        io.Writer
	progress func(status string)
	open     []byte // the start of the unfinished line
}

func (s *runStream) Write(p []byte) (int, error) {
	s.progress(s.lastLine(p))
	return s.w.Write(p)
}

func (s *runStream) lastLine(p []byte) (status string) {
	if bytes.IndexByte(p, 0) >= 0 { // binary data is progress, but no status
		s.open = nil
		return ""
	}
	earlier := s.open
	for last := true; status == "" && p != nil; last = false {
		var line []byte
		if i := bytes.LastIndexAny(p, "\r\n"); i >= 0 {
			p, line = p[:i], runAppend(nil, p[i+1:])
		} else {
			p, line = nil, runAppend(earlier, p)
		}
		if last {
			s.open = line
		}
		status = oneline.Clean(string(line))
	}
	return status
}

// runAppend appends no more of a line than can be shown.
func runAppend(line, more []byte) []byte {
	return append(line, more[:min(len(more), oneline.MaxInput-len(line))]...)
}

// runStderr shares stderr between the command and us. While the command is in the
// middle of a line, ours wait for its end.
type runStderr struct {
	w io.Writer

	mu      sync.Mutex
	midLine bool
	notices []byte
	beat    []byte // only the latest is worth showing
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
	s.flush()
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
		s.notices, s.beat = nil, nil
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
		if len(s.notices) > 0 { // held by a line that will never be finished
			_, _ = s.w.Write(append([]byte("\n"), s.notices...))
		}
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
