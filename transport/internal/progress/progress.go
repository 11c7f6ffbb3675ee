// Package progress lets transport.Progress find a console heartbeat in a context,
// though package console imports package transport.
package progress

// Key is the context key of a [Display].
type Key struct{}

// A Display shows what a program is doing.
type Display interface{ Progress(status string) }
