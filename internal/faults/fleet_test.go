//go:build unix

package faults

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/internal/testkit"
	"github.com/vitals/vitals/transport"
	vitalsnats "github.com/vitals/vitals/transport/nats"
	"github.com/vitals/vitals/transport/nats/store"
)

const streams = 10_000

// A fleet is the workers, the truth about them, and what was announced of them.
type fleet struct {
	ids []string

	mu      sync.Mutex
	died    map[string]time.Time
	joined  map[string]bool
	deaths  map[string]map[string]time.Time // by stream and event id, when first received
	copies  map[string]int                  // by broker and event id
	repeats int
}

// startFleet starts the workers on 20 connections, spread over the brokers and over
// the interval. PerSubject streams share a message.
func startFleet(d *deployment, interval time.Duration, perSubject int) *fleet {
	f := &fleet{died: map[string]time.Time{}, joined: map[string]bool{}, deaths: map[string]map[string]time.Time{}, copies: map[string]int{}}
	// One listener on each broker, so that the loss of one loses no event.
	for _, addr := range d.addrs {
		nc := d.connect(addr)
		_, err := nc.Subscribe("vitals.event.*", func(msg *nats.Msg) { f.receive(addr, msg) })
		testkit.Must(d.t, err)
		testkit.Must(d.t, nc.Flush())
	}

	const groups = 20
	for g := range groups {
		snd, err := vitalsnats.NewSender(d.connect(slices.Concat(d.addrs[g%3:], d.addrs[:g%3])...), vitalsnats.Config{})
		testkit.Must(d.t, err)
		group, err := transport.NewGroup(mortal{snd, f}, transport.GroupConfig{Interval: interval})
		testkit.Must(d.t, err)
		d.t.Cleanup(func() { _ = group.Close() })
		for range streams / groups {
			id := fmt.Sprintf("host-%d/%d", len(f.ids)/perSubject, len(f.ids))
			_, err := group.NewEmitter(transport.EmitterConfig{ID: id})
			testkit.Must(d.t, err)
			f.ids = append(f.ids, id)
		}
		time.Sleep(interval / groups)
	}
	testkit.Eventually(d.t, "every join is announced", func() bool {
		f.mu.Lock()
		defer f.mu.Unlock()
		return len(f.joined) == streams
	})
	return f
}

// A mortal sender leaves out the workers that have died, goodbyes and all.
type mortal struct {
	*vitalsnats.Sender
	fleet *fleet
}

func (m mortal) Send(ctx context.Context, beats []engine.Beat) error {
	return m.Sender.Send(ctx, slices.DeleteFunc(slices.Clone(beats), func(b engine.Beat) bool { return m.fleet.dead(b.ID) }))
}

func (f *fleet) dead(id string) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return !f.died[id].IsZero()
}

// kill ends n more workers, from all over the fleet.
func (f *fleet) kill(n int) (ids []string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for range n {
		const stride = 997 // prime, so it comes to each once
		id := f.ids[len(f.died)*stride%streams]
		f.died[id], ids = time.Now(), append(ids, id)
	}
	return ids
}

func (f *fleet) receive(broker string, msg *nats.Msg) {
	var ev store.Event
	if json.Unmarshal(msg.Data, &ev) != nil {
		return // and so is missed
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	switch id := ev.Stream.ID; ev.To {
	case engine.Alive:
		f.joined[id] = true
	case engine.Dead:
		if f.deaths[id] == nil {
			f.deaths[id] = map[string]time.Time{}
		}
		if f.deaths[id][ev.ID].IsZero() {
			f.deaths[id][ev.ID] = time.Now()
		}
		if f.copies[broker+ev.ID]++; f.copies[broker+ev.ID] > f.copies[ev.ID] {
			if f.copies[ev.ID]++; f.copies[ev.ID] > 1 {
				f.repeats++
			}
		}
	}
}

// slowest returns the longest that any of ids took to be announced dead, and how
// many have yet to be.
func (f *fleet) slowest(ids []string) (longest time.Duration, missing int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, id := range ids {
		if f.deaths[id] == nil {
			missing++
		}
		for _, at := range f.deaths[id] {
			longest = max(longest, at.Sub(f.died[id]))
		}
	}
	return longest, missing
}

// An outcome counts what went wrong.
type outcome struct{ False, Missed, RepeatedUnderANewID int }

func (f *fleet) outcome() (o outcome, deaths, repeats int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, id := range f.ids {
		died := f.died[id]
		for _, at := range f.deaths[id] {
			if died.IsZero() || at.Before(died) {
				o.False++
			}
		}
		if !died.IsZero() && f.deaths[id] == nil {
			o.Missed++
		}
		o.RepeatedUnderANewID += max(0, len(f.deaths[id])-1)
	}
	return o, len(f.died), f.repeats
}
