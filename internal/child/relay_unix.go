//go:build unix

package child

import (
	"errors"
	"io"
	"os"
	"syscall"
	"time"
)

// maxPipe is the most that an unprivileged process can make a pipe hold.
const maxPipe = 1 << 20

// copyPipe copies until the pipe closes or, after stopWaiting, until what it held
// then has been copied.
func copyPipe(w io.Writer, pipe *os.File) error {
	_, err := io.Copy(w, pipe)
	if !errors.Is(err, os.ErrDeadlineExceeded) {
		return err
	}
	conn, err := pipe.SyscallConn()
	if err != nil {
		return err
	}
	// The pipe does not block, so this one read takes all there is, or nothing.
	rest, n := make([]byte, maxPipe), 0
	if err := conn.Control(func(fd uintptr) { n, _ = syscall.Read(int(fd), rest) }); err != nil || n <= 0 {
		return err
	}
	_, err = w.Write(rest[:n])
	return err
}

func stopWaiting(pipe *os.File) {
	_ = pipe.SetReadDeadline(time.Now()) // fails only if the copy has ended
}

func readerGone(err error) bool { return errors.Is(err, syscall.EPIPE) }
