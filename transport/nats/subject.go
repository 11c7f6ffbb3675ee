package vitalsnats

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/vitals/vitals/engine"
)

// maxSubject bounds a prefix or pattern. With the longest token a subject then
// stays far below the 4,096-byte line for which a server closes a connection.
const maxSubject = 512

// Token returns the last token of the subjects for id, to grant in permissions: the
// id up to its first slash, with bytes outside A-Za-z0-9_- percent-encoded. A
// leading slash does not count, since a token cannot be empty.
func Token(id string) string {
	var token strings.Builder
	for i := 0; i < len(id) && (i == 0 || id[i] != '/'); i++ {
		if c := id[i]; plain(c) {
			token.WriteByte(c)
		} else {
			fmt.Fprintf(&token, "%%%02X", c)
		}
	}
	return token.String()
}

func plain(c byte) bool {
	return 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9' || c == '_' || c == '-'
}

// unescape undoes Token's encoding. It leaves alone an escape that Token would not
// have made, or "%771" would be a way round a permission that denies "w1".
func unescape(s string) string {
	if !strings.Contains(s, "%") {
		return s
	}
	id := make([]byte, 0, len(s))
	for i := 0; i < len(s); i++ {
		c := s[i]
		if c == '%' && i+2 < len(s) {
			if n, err := strconv.ParseUint(s[i+1:i+3], 16, 8); err == nil && !plain(byte(n)) {
				c, i = byte(n), i+2
			}
		}
		id = append(id, c)
	}
	return string(id)
}

// A pattern is the tokens of a subject that may have wildcards.
type pattern []string

// parsePattern refuses what a server would answer by closing the connection, and
// what would silently never match.
func parsePattern(field, subject string) (pattern, error) {
	refuse := func(fault string) (pattern, error) {
		return nil, fmt.Errorf("%w: %s %.64q %s", engine.ErrConfig, field, subject, fault)
	}
	if len(subject) > maxSubject {
		return refuse(fmt.Sprintf("is longer than %d bytes", maxSubject))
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

func (p pattern) hasWildcard() bool { return slices.Contains(p, "*") || slices.Contains(p, ">") }

// id returns what the wildcards match in a subject that p matches.
func (p pattern) id(subject string) string {
	id := ""
	for _, want := range p {
		token := subject
		if want != ">" {
			token, subject, _ = strings.Cut(subject, ".")
		}
		switch {
		case want != "*" && want != ">":
		case id == "":
			id = token
		default:
			id += "." + token
		}
	}
	return unescape(id)
}
