// Package secret checks the token that guards a monitor, over HTTP and gRPC alike.
package secret

import (
	"crypto/sha256"
	"crypto/subtle"
	"strings"
)

// Valid reports whether token can travel in a header: printable ASCII with no spaces.
func Valid(token string) bool {
	return !strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' })
}

// A Digest stands in for a token, so that a comparison hides its length too.
type Digest [sha256.Size]byte

// Of returns the digest of token.
func Of(token string) Digest { return sha256.Sum256([]byte(token)) }

// Admits reports whether the value of an Authorization header bears d's token.
func (d Digest) Admits(authorization string) bool {
	scheme, token, _ := strings.Cut(authorization, " ")
	return strings.EqualFold(scheme, "Bearer") && d.Is(strings.TrimSpace(token))
}

// Is reports whether token is d's.
func (d Digest) Is(token string) bool {
	given := Of(token)
	return subtle.ConstantTimeCompare(given[:], d[:]) == 1
}
