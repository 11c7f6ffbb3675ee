// Package subjects builds and checks the NATS subjects of beats and events.
package subjects

import (
	"cmp"
	"fmt"
	"strings"
	"unicode"

	"github.com/vitals/vitals/engine"
)

// maxLength bounds a prefix or pattern. With the longest token a subject then
// stays far below the 4,096-byte line for which a server closes a connection.
const maxLength = 512

// Head returns id up to its first slash. A leading slash does not count.
func Head(id string) string {
	for i := 1; i < len(id); i++ {
		if id[i] == '/' {
			return id[:i]
		}
	}
	return id
}

// Token returns the Head of id, encoded as one token of a subject.
func Token(id string) string {
	var token strings.Builder
	for _, c := range []byte(Head(id)) {
		if Plain(c) {
			token.WriteByte(c)
		} else {
			fmt.Fprintf(&token, "%%%02X", c)
		}
	}
	return token.String()
}

// Plain reports whether Token leaves c as it is.
func Plain(c byte) bool {
	return 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9' || c == '_' || c == '-'
}

// Event returns the subject of events about the stream id, or about sources if id
// is empty. No id encodes to the token for sources.
func Event(prefix, id string) string { return prefix + ".event." + cmp.Or(Token(id), "$source") }

// Prefix checks a configured prefix, and fills in the default.
func Prefix(prefix string) (string, error) {
	prefix = cmp.Or(prefix, "vitals")
	_, err := Split("Prefix", prefix)
	if err == nil && strings.ContainsAny(prefix, "*>") {
		err = fmt.Errorf("%w: Prefix %q must not have a wildcard", engine.ErrConfig, prefix)
	}
	return prefix, err
}

// Split returns the tokens of the subject in a field of a config. It refuses what a
// server would answer by closing the connection, and what would never match.
func Split(field, subject string) ([]string, error) {
	refuse := func(fault string) ([]string, error) {
		return nil, fmt.Errorf("%w: %s %.64q %s", engine.ErrConfig, field, subject, fault)
	}
	if len(subject) > maxLength {
		return refuse(fmt.Sprintf("is longer than %d bytes", maxLength))
	}
	if strings.ContainsFunc(subject, func(r rune) bool { return r == ' ' || r == unicode.ReplacementChar || !unicode.IsPrint(r) }) {
		return refuse("has a space or an unprintable character")
	}
	tokens := strings.Split(subject, ".")
	for i, token := range tokens {
		switch {
		case token == "":
			return refuse("has an empty token")
		case token == ">" && i < len(tokens)-1:
			return refuse(`has a token after ">"`)
		case len(token) > 1 && strings.ContainsAny(token, "*>"):
			return refuse("has a wildcard that is not a whole token")
		}
	}
	return tokens, nil
}
