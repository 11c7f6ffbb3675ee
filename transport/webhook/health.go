package webhook

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/vitals/vitals/engine"
)

// storeGrace is how long a store may fail before that is trouble.
const storeGrace = 5 * time.Second

// A part is a source or a store. One of the two names is set.
type part struct{ source, store string }

// A fault is a blind source or a failing store.
type fault struct {
	part
	reason string
	since  time.Time
	lasted bool // for longer than a restart would explain
	over   bool
}

// health finds the monitor's own trouble. It polls, because a failing store is no
// event, and because events wait for a shared store whose broker may be what has failed.
type health struct {
	eng *engine.Engine

	mu     sync.Mutex
	faults map[part]fault
	polls  [2]time.Time // the last two, oldest first
}

func newHealth(eng *engine.Engine) *health { return &health{eng: eng, faults: map[part]fault{}} }

// period is the time between polls. A blindness lasts at least an interval.
func (h *health) period() time.Duration {
	return min(max(h.eng.Config().Interval/4, 10*time.Millisecond), time.Second)
}

// grace returns how long a part may fail before that is trouble. A source stays blind
// for an interval after it hears again.
func (h *health) grace(p part) time.Duration {
	if p.store != "" {
		return storeGrace
	}
	cfg := h.eng.Config()
	return cfg.Interval + min(max(cfg.Timeout, storeGrace), time.Minute)
}

// poll returns the faults that have now lasted, and those that had and are now over.
func (h *health) poll(now time.Time) (news []fault) {
	sight, failing := h.eng.Sight(), map[part]string{}
	for _, s := range sight {
		if s.Blind {
			failing[part{source: s.Source}] = s.Reason
		}
	}
	for _, s := range h.eng.Stores() {
		if s.Error != "" {
			failing[part{store: cmp.Or(s.Name, "store")}] = s.Error
		}
	}

	h.mu.Lock()
	defer h.mu.Unlock()
	for p, reason := range failing {
		f, known := h.faults[p]
		if !known {
			// A monitor that was frozen goes blind as it wakes, perhaps just after its
			// first poll. So a fault is dated from the poll before the last.
			f = fault{part: p, since: cmp.Or(h.polls[0], now)}
		}
		if f.reason = reason; !f.lasted && now.Sub(f.since) >= h.grace(p) {
			f.lasted = true
			news = append(news, f)
		}
		h.faults[p] = f
	}
	for p, f := range h.faults {
		// An engine that has closed is blind and lists no source, which mends nothing.
		if _, still := failing[p]; !still && (p.store != "" || !sight[0].Blind) {
			if delete(h.faults, p); f.lasted {
				f.over = true
				news = append(news, f)
			}
		}
	}
	h.polls = [2]time.Time{h.polls[1], now}
	return news
}

// lasting returns the faults that have lasted and are not over.
func (h *health) lasting() []fault {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.DeleteFunc(slices.Collect(maps.Values(h.faults)), func(f fault) bool { return !f.lasted })
}

// reset forgets all, when polling stops.
func (h *health) reset() {
	h.mu.Lock()
	defer h.mu.Unlock()
	clear(h.faults)
	h.polls = [2]time.Time{}
}

// skip says that the time since the last poll was spent waiting, and not frozen.
func (h *health) skip() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.polls = [2]time.Time{}
}
