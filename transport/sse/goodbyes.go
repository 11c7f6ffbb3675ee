package sse

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"time"
)

// keepGoodbyes is how long a goodbye waits for a monitor that was away.
const keepGoodbyes = time.Minute

// goodbyes are a sender's latest, oldest first. They alone of its events have
// ids, so a follower's cursor says which it has had. A write that succeeded does
// not, as the link may already have been dead.
type goodbyes struct {
	life   uint64 // tells this sender's ids from an earlier process's
	count  uint64
	recent []goodbye
}

type goodbye struct {
	event Event
	at    time.Time
	// intro is the stream's beat just before it, if they were sent together. Without
	// that, a monitor that has not heard the incarnation may ignore its goodbye.
	intro []Event
}

func newGoodbyes() goodbyes { return goodbyes{life: rand.Uint64()} }

// add keeps a goodbye, and returns its id.
func (g *goodbyes) add(data string, intro []Event, now time.Time) string {
	g.expire(now)
	g.count++
	id := fmt.Sprintf("%x-%x", g.life, g.count)
	g.recent = append(g.recent, goodbye{Event{Name: beatEvent, Data: data, ID: id}, now, intro})
	return id
}

// after returns those that follow cursor, or all if it is none of theirs.
func (g *goodbyes) after(cursor string, now time.Time) []Event {
	g.expire(now)
	had := slices.IndexFunc(g.recent, func(b goodbye) bool { return b.event.ID == cursor })
	var events []Event
	for _, b := range g.recent[had+1:] {
		if now.Sub(b.at) <= freshFor { // any later, it could take the stream from a successor
			events = append(events, b.intro...)
		}
		events = append(events, b.event)
	}
	return events
}

func (g *goodbyes) expire(now time.Time) {
	for len(g.recent) > 0 && now.Sub(g.recent[0].at) > keepGoodbyes {
		g.recent[0] = goodbye{}
		g.recent = g.recent[1:]
	}
}
