package vitalsgrpc

import (
	"sync"
	"time"

	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/transport/wire/vitalspb"
)

// fewVerdicts is how many verdicts are kept however old they are.
const fewVerdicts = 1024

// verdicts holds the last answer for each id. Whenever it has doubled it drops the
// ids that have ended or fallen silent, so its size follows those in use.
type verdicts struct {
	mu     sync.Mutex
	epoch  time.Time
	latest map[string]verdict
	kept   int // how many the last pruning left
}

type verdict struct {
	state   engine.State
	refusal *vitalspb.Refusal
	expiry  time.Duration // since epoch
}

func newVerdicts() *verdicts { return &verdicts{epoch: time.Now(), latest: map[string]verdict{}} }

// record takes an Ack that has a state for each of origins.
func (v *verdicts) record(origins []origin, ack *vitalspb.Ack, timeout time.Duration) {
	v.mu.Lock()
	defer v.mu.Unlock()
	now := time.Since(v.epoch)
	if len(v.latest) >= max(2*v.kept, fewVerdicts) {
		v.prune(now)
	}
	refusals := ack.GetRefusals()
	for i, o := range origins {
		answer := verdict{state: engine.State(ack.States[i])}
		if len(refusals) > 0 && int(refusals[0].GetIndex()) == i {
			answer.refusal, refusals = refusals[0], refusals[1:]
		}
		if !o.leaving {
			answer.expiry = now + max(timeout, 3*o.interval)
		}
		v.latest[o.id] = answer
	}
}

// prune makes a new map, since a map never shrinks.
func (v *verdicts) prune(now time.Duration) {
	current := map[string]verdict{}
	for id, answer := range v.latest {
		if answer.expiry > now {
			current[id] = answer
		}
	}
	v.latest, v.kept = current, len(current)
}

func (v *verdicts) get(id string) (engine.State, error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	answer := v.latest[id]
	if answer.refusal != nil {
		return 0, refusal{answer.refusal}
	}
	return answer.state, nil
}
