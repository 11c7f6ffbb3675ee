package main

import (
	"io"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"go.uber.org/goleak"

	"github.com/vitals/vitals/internal/testkit"
	"github.com/vitals/vitals/transport/nats/natstest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestTheStoryOnAnEmbeddedServer(t *testing.T) {
	t.Parallel()
	checkStory(t, "")
}

func TestTheStoryOnAnExistingServerWithNarrowPermissions(t *testing.T) {
	t.Parallel()
	ours := &server.SubjectPermission{Allow: []string{"queue-example.>", "_INBOX.>"}}
	srv := natstest.Start(t, func(o *server.Options) {
		o.Users = []*server.User{{Username: "u", Password: "p", Permissions: &server.Permissions{Publish: ours, Subscribe: ours}}}
	})
	checkStory(t, strings.Replace(srv.URL(), "//", "//u:p@", 1))
}

func checkStory(t *testing.T, address string) {
	t.Helper()
	var out strings.Builder
	err := run(t.Context(), address, "", &out)
	t.Log(out.String())
	testkit.Must(t, err)
	testkit.Contains(t, out.String(),
		"invoice-1 requeued: w1 has left", "invoice-2 requeued: w2 is dead", "invoice-3 requeued: w3 is dead",
		"invoice-4 requeued: w4 ", // on a busy machine it may be dead before it is back
		"invoice-3 refused from w3")

	done := regexp.MustCompile(`\S+ done by \S+`).FindAllString(out.String(), -1)
	slices.Sort(done)
	testkit.Equal(t, done, []string{"invoice-1 done by w4", "invoice-2 done by w4", "invoice-3 done by w4", "invoice-4 done by w4"})
}

func TestABadURLDoesNotShowItsPassword(t *testing.T) {
	err := run(t.Context(), "nats://u:hunter2%@127.0.0.1:x", "", io.Discard)
	if err == nil || strings.Contains(err.Error(), "hunter2") {
		t.Fatalf("got error %v", err)
	}
	testkit.Contains(t, err.Error(), "-nats must be a URL")
}
