package vitalsnats

import (
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/vitals/vitals/internal/testkit"
)

func TestSubjectsGiveIDs(t *testing.T) {
	for _, tc := range []struct{ pattern, subject, id string }{
		{"vitals.beat.>", "vitals.beat.web-1.prod", "web-1.prod"},
		{"vitals.beat.>", "vitals.beat.web-1%2eprod", "web-1.prod"},
		{"vitals.beat.>", "vitals.beat.%771", "%771"},
		{"vitals.beat.>", "vitals.beat.100%", "100%"},
		{"svc.*.hb.*", "svc.billing.hb.7", "billing.7"},
		{"*.hb.>", "eu.hb.a.b", "eu.a.b"},
		{"heartbeats", "heartbeats", ""},
	} {
		p, err := parsePattern("Subject", tc.pattern)
		testkit.Must(t, err)
		testkit.Equal(t, p.id(tc.subject), tc.id)
	}
}

// The server's own checks are the reference.
func FuzzSubjects(f *testing.F) {
	for _, s := range []string{"a", "a/b", "/a/b", "a.b c", "*", "a.>", "a.>.b", "a..b", "100%", "%41", "é\r\n", "a.*.b"} {
		f.Add(s)
	}
	f.Fuzz(func(t *testing.T, s string) {
		if _, err := parsePattern("Subject", s); err == nil {
			testkit.Equal(t, server.IsValidSubject(s), true)
			testkit.Equal(t, server.IsValidLiteralSubject(s), !strings.ContainsAny(s, "*>"))
		}
		if s == "" {
			return
		}
		subject := "beat." + Token(s)
		testkit.Equal(t, server.IsValidLiteralSubject(subject) && server.SubjectMatchesFilter(subject, "beat.*"), true)
		rest, _, _ := strings.Cut(s[1:], "/")
		testkit.Equal(t, pattern{"beat", ">"}.id(subject), s[:1]+rest)
	})
}
