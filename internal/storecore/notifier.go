package storecore

import (
	"context"
	"fmt"
	"time"

	"github.com/vitals/vitals/engine"
)

// An Event is an engine's event as a store announces it.
type Event struct {
	engine.Event

	// ID names the event. A repeat has the same one, also from another leader, if the
	// event is bad news or changes a stream's state or incarnation.
	ID string `json:"id"`
}

// A Notifier is given the engine's events, in order and at least once, by the replica
// that leads. What it has yet to take is stored, so it loses nothing to a restart or a
// failover, and holds up neither the store nor another notifier.
type Notifier struct {
	// Name is the key under which its events wait, so it must be the same on each
	// replica and at each start. It is logged. A new name starts with no events.
	Name string

	// Wants picks its events, and must be quick. A store calls it once for each event, in
	// order. Nil picks all.
	Wants func(engine.Event) bool

	// Backlog is the most events that may wait. Past it the oldest are dropped, and
	// the next delivery says so. Zero means 100,000.
	Backlog int

	// Notify takes a delivery, and returns how many of its events it is done with,
	// counted from the first. The rest come again: at once, or a quarter of a second
	// after an error or a count of zero. It may wait as long as it needs to, but must return
	// when ctx ends. A store makes one call at a time.
	Notify func(ctx context.Context, d Delivery) (done int, err error)

	// Lead, if set, runs while this replica leads, and must return when ctx ends. Keep
	// reports whether a stream belongs to this store.
	Lead func(ctx context.Context, keep func(id string) bool)
}

// A Delivery is the oldest events that wait for a notifier, at most 16,384.
type Delivery struct {
	// Dropped comes before Events. It counts as told when Notify returns no error, or
	// is done with an event.
	Dropped Dropped
	Events  []Event
	// Closing is set while the store shuts down, when a delivery has three seconds and
	// is not tried again. What is left waits for the next leader.
	Closing bool
}

// Dropped sums up the events that a full backlog has lost. It is zero if there are none.
type Dropped struct {
	// ID is the same when the summary is repeated.
	ID    string `json:"id"`
	Count int    `json:"count"`
	// From and To are the times of the earliest and the latest.
	From time.Time `json:"from"`
	To   time.Time `json:"to"`
}

const (
	defaultBacklog = 100_000
	maxDelivery    = 16_384
	// announceName is the notifier that stands for Config.Announce.
	announceName = "announce"
)

func checkNotifiers(notifiers []Notifier) error {
	taken := map[string]bool{recentName: true}
	for _, n := range notifiers {
		switch {
		case n.Name == "" || len(n.Name) > 128 || n.Notify == nil || n.Backlog < 0:
			return fmt.Errorf("%w: notifier %.64q needs a Name of 1 to 128 bytes, a Notify, and a Backlog that is not negative", engine.ErrConfig, n.Name)
		case taken[n.Name]:
			return fmt.Errorf("%w: the notifier name %q is taken", engine.ErrConfig, n.Name)
		}
		taken[n.Name] = true
	}
	return nil
}
