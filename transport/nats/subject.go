package vitalsnats

import (
	"strconv"
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/vitals/vitals/transport/nats/internal/subjects"
)

// Token returns the last token of the subjects for id, to grant in permissions: the
// id up to its first slash, with bytes outside A-Za-z0-9_- percent-encoded. A
// leading slash does not count, since a token cannot be empty.
func Token(id string) string { return subjects.Token(id) }

// SubjectID returns the id that the subject gives to a message passed to
// [Config.Decode]. It is empty if the receiver's Subject has no wildcard.
func SubjectID(msg *nats.Msg) string {
	if msg.Sub == nil {
		return ""
	}
	return pattern(strings.Split(msg.Sub.Subject, ".")).id(msg.Subject)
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
			if n, err := strconv.ParseUint(s[i+1:i+3], 16, 8); err == nil && !subjects.Plain(byte(n)) {
				c, i = byte(n), i+2
			}
		}
		id = append(id, c)
	}
	return string(id)
}

// A pattern is the tokens of a subject that may have wildcards.
type pattern []string

func parsePattern(field, subject string) (pattern, error) { return subjects.Split(field, subject) }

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
