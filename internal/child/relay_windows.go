package child

import (
	"errors"
	"io"
	"os"

	"golang.org/x/sys/windows"
)

// copyPipe copies until the pipe closes, or stopWaiting finds it empty.
func copyPipe(w io.Writer, pipe *os.File) error {
	_, err := io.Copy(w, pipe)
	if errors.Is(err, windows.ERROR_OPERATION_ABORTED) {
		return nil
	}
	return err
}

// stopWaiting cancels a read that is waiting, since these pipes have no deadlines.
func stopWaiting(pipe *os.File) {
	if conn, err := pipe.SyscallConn(); err == nil {
		_ = conn.Control(func(fd uintptr) { _ = windows.CancelIoEx(windows.Handle(fd), nil) })
	}
}

func readerGone(err error) bool {
	return errors.Is(err, windows.ERROR_BROKEN_PIPE) || errors.Is(err, windows.ERROR_NO_DATA)
}
