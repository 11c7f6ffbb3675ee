package store

import (
	"cmp"
	"slices"

	"github.com/vitals/vitals/engine"
)

// maxSilences keeps a shutdown quick: that many are stored in under a second.
const maxSilences = 20_000

// leaveSilences stores, for the next leader, how long the slow streams have been
// silent. Otherwise a monitor that is deployed daily would never miss a nightly job.
func (t *term) leaveSilences() {
	var silent []engine.Stream
	keepLongest := func() {
		slices.SortFunc(silent, func(a, b engine.Stream) int { return cmp.Compare(b.Silence, a.Silence) })
		silent = silent[:min(len(silent), maxSilences)]
	}
	timeout := t.eng.Config().Timeout
	for st := range t.eng.Snapshot().Streams {
		if st.Silence > timeout && t.mirror.agrees(st) {
			if silent = append(silent, st); len(silent) == 2*maxSilences {
				keepLongest()
			}
		}
	}
	keepLongest()

	changes := map[string][]byte{}
	for _, st := range silent {
		r, _ := t.mirror.get(st.ID)
		r.Silence, r.LastBeat = st.Silence, st.LastBeat
		changes[r.ID] = t.mirror.put(r)
	}
	t.writer.add(changes, t.mirror.lease, 0)
}

// clearSilences takes out what the last leader left, once the engine has it. Beats
// are not stored, so after a crash it could kill a stream that has beaten since.
// L is the lease as claimed: the mirror may already count what is yet to be announced.
func (t *term) clearSilences(l lease) {
	changes := map[string][]byte{}
	for id, p := range t.mirror.records {
		if p.silent {
			r, _ := t.mirror.get(id)
			r.Silence = 0
			changes[id] = t.mirror.put(r)
		}
	}
	t.writer.add(changes, l, 0)
}
