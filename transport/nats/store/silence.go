package store

import (
	"cmp"
	"slices"

	"github.com/vitals/vitals/engine"
)

// maxSilences keeps a shutdown quick: that many are stored in under a second.
const maxSilences = 20_000

// storeSilences stores, for the next leader, how long the slow streams have been
// silent. Otherwise a monitor that is deployed daily would never miss a nightly job.
func (t *term) storeSilences() {
	var silent []engine.Stream
	for st := range t.snapshot().Streams {
		if st.Silence > t.eng.Config().Timeout && t.mirror.agrees(st) {
			silent = append(silent, st)
		}
	}
	slices.SortFunc(silent, func(a, b engine.Stream) int { return cmp.Compare(b.Silence, a.Silence) })
	changes := map[string][]byte{}
	for _, st := range silent[:min(len(silent), maxSilences)] {
		r := t.mirror.get(st.ID)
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
			r := t.mirror.get(id)
			r.Silence = 0
			changes[id] = t.mirror.put(r)
		}
	}
	t.writer.add(changes, l, 0)
}
