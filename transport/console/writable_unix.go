//go:build unix

package console

import (
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// writable reports false for a file that is full or has lost its reader. A write
// to the first would outlast Stop, and to the second, if it is stdout or stderr,
// would kill the command with SIGPIPE.
func writable(w io.Writer) bool {
	f, ok := w.(*os.File)
	if !ok {
		return true
	}
	conn, err := f.SyscallConn()
	if err != nil {
		return false
	}
	ready := false
	err = conn.Control(func(fd uintptr) {
		fds := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLOUT}}
		n, _ := unix.Poll(fds, 0)
		// Not a test for POLLOUT, since macOS answers POLLNVAL for devices.
		ready = n > 0 && fds[0].Revents&(unix.POLLERR|unix.POLLHUP) == 0
	})
	return err == nil && ready
}
