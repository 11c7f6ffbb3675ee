package vitalsgrpc

import (
	"maps"
	"sync"
	"time"

	"github.com/vitals/vitals/engine"
)

// fewVerdicts is how many verdicts are kept however old they are.
const fewVerdicts = 1024

// verdicts keeps the last answer for each id, for [Sender.Verdict]. Whenever it has
// doubled it drops the ids that have ended or fallen silent.
type verdicts struct {
	mu   sync.Mutex
	byID map[string]verdict
	kept int // how many were left when it last dropped any
}

type verdict struct {
	state   engine.State
	refusal error
	expires time.Time
}

func (v *verdicts) record(b *engine.Beat, reply engine.Reply, timeout time.Duration) {
	v.mu.Lock()
	defer v.mu.Unlock()
	now := time.Now()
	if v.byID == nil {
		v.byID = map[string]verdict{}
	} else if len(v.byID) >= max(2*v.kept, fewVerdicts) {
		maps.DeleteFunc(v.byID, func(_ string, old verdict) bool { return now.After(old.expires) })
		v.kept = len(v.byID)
	}
	latest := verdict{reply.State, reply.Err, now}
	if !b.Goodbye {
		latest.expires = now.Add(max(timeout, 3*b.Interval))
	}
	v.byID[b.ID] = latest
}

// Verdict returns the monitor's last answer to a beat for id: the stream's state, or
// why the beat was refused. It may forget an id that has said goodbye, or been silent
// for a timeout.
func (s *Sender) Verdict(id string) (engine.State, error) {
	s.verdicts.mu.Lock()
	defer s.verdicts.mu.Unlock()
	latest := s.verdicts.byID[id]
	return latest.state, latest.refusal
}
