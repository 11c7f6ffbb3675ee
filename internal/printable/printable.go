// Package printable makes users' text safe for a terminal without losing any of it.
package printable

import (
	"strconv"
	"strings"
)

// Text returns s, in quotes if it holds anything that a terminal might act on.
func Text(s string) string {
	if strings.ContainsFunc(s, func(r rune) bool { return !strconv.IsPrint(r) }) {
		return strconv.Quote(s)
	}
	return s
}
