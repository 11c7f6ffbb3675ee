package webhook_test

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/internal/testkit"
	"github.com/vitals/vitals/transport/webhook"
)

func TestUsersTextStaysText(t *testing.T) {
	const loud = "`LOUD <!channel> <@U1> @here x@everyone @@ann *b* [a](http://x) \n# h"
	onFakeTime(t, webhook.Config{}, func(r *rig) {
		r.beat(engine.Beat{ID: "`LOUD <!here> @all", Activity: loud, Error: loud, Labels: map[string]string{"LOUD": loud},
			Stalls: []engine.Stall{{Task: 1, Activity: loud, Stack: loud, GivenUp: true}}})
		r.beat(engine.Beat{ID: "`LOUD <!here> @all"})
		r.pass(time.Minute, engine.Beat{ID: "`LOUD <!here> @all"})
		testkit.Equal(r.t, len(r.told()) >= 3, true)
		for _, p := range r.posts() {
			outside := regexp.MustCompile("`[^`\n]+`").ReplaceAllString(p.Text, "")
			if strings.ContainsAny(p.Text, "<@") || strings.Contains(p.Text, "](") || strings.ContainsAny(outside, "`*#") || strings.Contains(outside, "LOUD") {
				r.t.Errorf("this is not inert: %s", p.Text)
			}
		}
		testkit.Equal(r.t, r.posts()[0].Event.Stream.Error, loud)

		r.fail("celery@host_1")
		testkit.Contains(r.t, r.posts()[len(r.posts())-1].Text, "`celery@host_1` has failed")
	})
}

func TestTheLongestTextFitsInAChatMessage(t *testing.T) {
	onFakeTime(t, webhook.Config{PublicURL: "https://ops.test"}, func(r *rig) {
		long := strings.Repeat("<", engine.MaxText)
		b := engine.Beat{ID: long, Activity: long, Error: long, Goodbye: true, Labels: map[string]string{}}
		for i := range 16 {
			b.Labels[fmt.Sprint("l", i)] = long
		}
		r.beat(b)
		p := r.posts()[0]
		testkit.Equal(r.t, len(p.Text) <= 2000, true)
		testkit.Contains(r.t, p.Text, "has failed", p.Link)
	})
}

func TestChatToolsGetTheirOwnForm(t *testing.T) {
	const text = "`a_b` has failed (failed) · error `exit 1` · 2000-01-01 00:00:00 UTC · https://ops.test/#id=a_b"
	for url, want := range map[string]string{
		"https://hooks.slack.com/services/T/B/x": `{"text": "` + text + `", "unfurl_links": false, "unfurl_media": false}`,
		"https://discord.com/api/webhooks/1/x":   `{"content": "` + text + `", "text": "` + text + `", "allowed_mentions": {"parse": []}, "flags": 4}`,
		"https://prod-1.westus.logic.azure.com:443/workflows/x": `{"type": "message", "attachments": [{
			"contentType": "application/vnd.microsoft.card.adaptive", "content": {"type": "AdaptiveCard", "version": "1.2",
			"body": [{"type": "RichTextBlock", "inlines": [{"type": "TextRun", "text": "` + strings.ReplaceAll(text, "`", "") + `"}]}],
			"actions": [{"type": "Action.OpenUrl", "title": "Open in vitals", "url": "https://ops.test/#id=a_b"}]}}]}`,
	} {
		// The rig's transport is in memory, so nothing goes to these hosts.
		onFakeTime(t, webhook.Config{URL: url, PublicURL: "https://ops.test"}, func(r *rig) {
			r.fail("a_b")
			var got, wanted any
			testkit.Must(r.t, json.Unmarshal(r.posts()[0].body, &got))
			testkit.Must(r.t, json.Unmarshal([]byte(want), &wanted))
			testkit.Equal(r.t, got, wanted)
		})
	}
}
