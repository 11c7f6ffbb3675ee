//go:build !unix

package console

import "io"

func writable(io.Writer) bool { return true }
