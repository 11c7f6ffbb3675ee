package transport

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/vitals/vitals/engine"
)

// ErrDisconnected is the error of a Send, or a probe, while the link is down.
var ErrDisconnected = errors.New("not connected")

// Memory is a transport within one process. It delivers each beat before Send
// returns, and stands in for a broker in tests: cut it, and the engine goes blind.
type Memory struct {
	source    *engine.Source
	cut       atomic.Bool
	wasCut    atomic.Bool // at any time since the last probe
	cutOff    sync.Map    // has the ids that are cut off as keys
	reconnect Signal
	replies   Replies
}

// MemoryConfig configures a [Memory]. The zero value works.
type MemoryConfig struct {
	// Name is the name of its source. Empty means "memory".
	Name string
}

// NewMemory returns a transport into eng.
func NewMemory(eng *engine.Engine, cfg MemoryConfig) (*Memory, error) {
	m := new(Memory)
	var err error
	m.source, err = eng.NewSource(engine.SourceConfig{Name: cmp.Or(cfg.Name, "memory"), Probe: m.probe})
	if err != nil {
		return nil, err
	}
	return m, nil
}

// Send delivers beats and their replies, and returns the engine's refusals.
func (m *Memory) Send(ctx context.Context, beats []engine.Beat) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if m.cut.Load() {
		return ErrDisconnected
	}
	var refused Refusals
	beats = slices.DeleteFunc(slices.Clone(beats), func(b engine.Beat) bool {
		_, cutOff := m.cutOff.Load(b.ID)
		if cutOff {
			refused.Add(b.ID, ErrDisconnected)
		}
		return cutOff
	})
	for i, reply := range m.source.Answer(beats, nil) {
		refused.Add(beats[i].ID, reply.Err)
		m.replies.Deliver(Reply{beats[i].ID, reply})
	}
	return refused.Err()
}

func (m *Memory) probe(context.Context) error {
	if m.wasCut.Swap(false) || m.cut.Load() {
		return ErrDisconnected
	}
	return nil
}

// Cut takes the link down for workers and monitor alike, as a broker's crash does.
func (m *Memory) Cut() {
	m.cut.Store(true)
	m.wasCut.Store(true)
}

// Heal brings the link back, and its emitters beat at once.
func (m *Memory) Heal() {
	if m.cut.Swap(false) {
		m.reconnect.Fire()
	}
}

// CutOff loses the beats for one id until heal is called, as the failure of that
// worker's own network does. The monitor can still hear, so the stream will die.
func (m *Memory) CutOff(id string) (heal func()) {
	m.cutOff.Store(id, true)
	return func() {
		m.cutOff.Delete(id)
		m.reconnect.Fire()
	}
}

// OnReconnect has f called whenever the link heals.
func (m *Memory) OnReconnect(f func()) (stop func()) { return m.reconnect.Listen(f) }

// OnReply has f called with the engine's reply to each beat for id.
func (m *Memory) OnReply(id string, f func(Reply)) (stop func(), ok bool) {
	return m.replies.Listen(id, f), true
}

// Close closes the transport's source.
func (m *Memory) Close() { m.source.Close() }
