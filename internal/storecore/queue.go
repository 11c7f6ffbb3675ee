package storecore

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/vitals/vitals/engine"
)

const (
	// recentName is the queue of the latest changes of all streams. Nothing empties it.
	recentName, recentLength = "recent", 500
	// abandonAfter is how long events wait for a notifier that the leader does not have.
	// Replicas differ for a while when a notifier is added or taken away.
	abandonAfter = 7 * 24 * time.Hour
)

// A queue is the events that wait for one notifier. An event that is delivered before
// its commit is seldom written. The term's lock guards it.
type queue struct {
	Notifier
	fault *Fault
	wake  chan struct{}

	items   []item // oldest first
	dropped Dropped
	last    uint64 // the number of the latest item; they count from one
	taken   uint64 // that of the latest that the notifier is done with

	sealed        uint64   // the items up to this one have been given to the writer
	gone          []uint64 // those of them that have left the queue since
	sealedDropped Dropped
}

type item struct {
	seq   uint64
	event *Event
}

// A notice is the stored form of an item or, with the number zero, of what was dropped.
type notice struct {
	Version int      `json:"v"`
	Event   *Event   `json:"event,omitzero"`
	Dropped *Dropped `json:"dropped,omitzero"`
}

// A namedNotice is a notice with its key. One with no version is a deletion.
type namedNotice struct {
	key Key
	notice
}

func noticeKey(queue string, seq uint64) Key {
	return Key{Notices, fmt.Sprintf("%s/%012d", queue, seq)}
}

func splitNoticeName(name string) (queue string, seq uint64, err error) {
	slash := strings.LastIndexByte(name, '/')
	seq, err = strconv.ParseUint(name[slash+1:], 10, 64)
	return name[:max(slash, 0)], seq, err
}

func (n namedNotice) entry(limit int) Entry {
	e := Entry{Key: n.key}
	if n.Event != nil {
		e.Value, _ = Fit(n.Event.Event, limit, func(ev engine.Event) []byte {
			return Encode(notice{Version: Version, Event: &Event{ev, n.Event.ID}})
		})
	} else if n.Version != 0 {
		e.Value = Encode(n.notice)
	}
	return e
}

func (q *queue) push(ev *Event) {
	q.last++
	q.items = append(q.items, item{q.last, ev})
	for len(q.items) > q.Backlog {
		if oldest := q.pop(); q.Notify != nil {
			d := &q.dropped
			if d.Count == 0 || oldest.Time.Before(d.From) {
				d.From = oldest.Time
			}
			if oldest.Time.After(d.To) {
				d.To = oldest.Time
			}
			d.Count, d.ID = d.Count+1, "dropped-"+oldest.ID
		}
	}
	signal(q.wake)
}

func (q *queue) pop() *Event {
	first := q.items[0]
	if q.items[0], q.items = (item{}), q.items[1:]; first.seq <= q.sealed {
		q.gone = append(q.gone, first.seq)
	}
	return first.event
}

// take removes what a notifier is done with: the items given, and the summary told.
func (q *queue) take(items []item, told Dropped) {
	q.dropped.Count -= told.Count
	for _, it := range items {
		if q.taken = it.seq; len(q.items) > 0 && q.items[0].seq == it.seq {
			q.pop()
		} else {
			q.dropped.Count-- // it was pushed out while on its way
		}
	}
	if q.dropped.Count == 0 {
		q.dropped = Dropped{}
	}
}

// seal appends what has changed since the last call.
func (q *queue) seal(notices []namedNotice) []namedNotice {
	for _, seq := range q.gone {
		notices = append(notices, namedNotice{key: noticeKey(q.Name, seq)})
	}
	for _, it := range slices.Backward(q.items) {
		if it.seq <= q.sealed {
			break
		}
		notices = append(notices, namedNotice{noticeKey(q.Name, it.seq), notice{Version: Version, Event: it.event}})
	}
	if q.dropped != q.sealedDropped {
		n := namedNotice{key: noticeKey(q.Name, 0)}
		if q.dropped.Count > 0 {
			n.notice = notice{Version: Version, Dropped: new(q.dropped)}
		}
		notices = append(notices, n)
	}
	q.sealed, q.gone, q.sealedDropped = q.last, nil, q.dropped
	return notices
}

// skipDelivered drops from the front of the entries the events that have been delivered
// since they were sealed. A notifier is often quicker than the backend, and the records of
// a burst would wait behind them.
func (t *Term) skipDelivered(entries []Entry) []Entry {
	t.mu.Lock()
	defer t.mu.Unlock()
	for len(entries) > 0 && entries[0].Kind == Notices && entries[0].Value != nil {
		name, seq, _ := splitNoticeName(entries[0].Name) // noticeKey has made it
		if seq == 0 || !slices.ContainsFunc(t.queues, func(q *queue) bool { return q.Name == name && seq <= q.taken }) {
			break
		}
		entries = entries[1:]
	}
	return entries
}

func (q *queue) events() []engine.Event {
	events := make([]engine.Event, len(q.items))
	for i, it := range q.items {
		events[i] = it.event.Event
	}
	return events
}

// loadQueues reads the stored queues that pick accepts.
func loadQueues(backend Backend, pick func(name string) bool) (map[string]*queue, error) {
	queues := map[string]*queue{}
	err := backend.Scan(Notices, func(key string, value []byte) error {
		name, seq, badKey := splitNoticeName(key)
		if !pick(name) {
			return nil
		}
		n, err := Decode[notice](value)
		if err = cmp.Or(badKey, err); err != nil {
			return fmt.Errorf("%w: notice %.256q: %w", ErrUnreadable, key, err)
		}
		q := cmp.Or(queues[name], &queue{Notifier: Notifier{Name: name}})
		if queues[name] = q; n.Dropped != nil {
			q.dropped, q.sealedDropped = *n.Dropped, *n.Dropped
		} else if n.Event != nil {
			q.items, q.last, q.sealed = append(q.items, item{seq, n.Event}), max(q.last, seq), max(q.last, seq)
		}
		return nil
	})
	for _, q := range queues {
		slices.SortFunc(q.items, func(a, b item) int { return cmp.Compare(a.seq, b.seq) })
	}
	return queues, err
}

// openQueues gives each notifier its stored queue, and empties those long abandoned.
func (t *Term) openQueues() error {
	stored, err := loadQueues(t.backend, func(string) bool { return true })
	if err != nil {
		return err
	}
	recent := Notifier{Name: recentName, Backlog: recentLength, Wants: func(ev engine.Event) bool {
		return ev.Cause != engine.CauseRestored && (ev.Cause != engine.CauseSnapshot || ev.Stream.ID != "")
	}}
	for _, n := range append([]Notifier{recent}, t.cfg.Notifiers...) {
		q := cmp.Or(stored[n.Name], &queue{})
		n.Backlog = cmp.Or(n.Backlog, defaultBacklog)
		q.Notifier, q.wake, q.fault = n, make(chan struct{}, 1), &Fault{log: t.log.With("notifier", n.Name), what: "announce events"}
		t.queues = append(t.queues, q)
		delete(stored, n.Name)
	}
	for q := range maps.Values(stored) {
		if len(q.items) > 0 && t.now().Sub(q.items[len(q.items)-1].event.Time) < abandonAfter {
			t.log.Warn("vitals: events wait for a notifier that this monitor does not have", "notifier", q.Name, "events", len(q.items))
			continue
		}
		for _, it := range append(q.items, item{}) {
			t.open.entries[noticeKey(q.Name, it.seq)] = nil
		}
	}
	return nil
}

func (t *Term) recentEvents() []engine.Event {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.queues[0].events()
}
