package engine

import (
	"cmp"
	"fmt"
	"slices"
)

// size estimates the bytes that r keeps alive. A description counts in full though it
// may be shared, so that the estimate errs on the safe side.
func (r *record) size() int64 {
	if r.state == 0 {
		return 0
	}
	// Each is the struct and what it takes to find it.
	const perRecord, perDescription, perDetail, perEntry = 144, 128, 384, 64
	n := perRecord + cap(r.body)
	t := r.description.traits()
	if text := len(t.labels) + len(t.gauges) + len(t.path); text > 0 {
		n += perDescription + text
	}
	if d := r.detail; d != nil {
		n += perDetail + 2*len(d.err) + len(d.refusal) + len(d.policy.orZero().labels) + len(d.cancels)*(perEntry+MaxText)
		for _, s := range d.stalls {
			n += perEntry + len(s.Activity) + len(s.Stack)
		}
		for _, o := range cmp.Or(d.rivalry, &rivalry{}).rivals {
			if n += perEntry; o.shadow != nil {
				n += int(o.shadow.size())
			}
		}
	}
	return int64(n)
}

func (e *Engine) overBudget() bool { return e.table.bytes.Load() >= e.cfg.MaxBytes }

func (e *Engine) noRoom(what, id string) error {
	return fmt.Errorf("%w: no room for %s %q within MaxBytes, which is %d", ErrFull, what, id, e.cfg.MaxBytes)
}

// economize takes out of b what would make r much larger, for a table that is past its
// budget. What is left is enough to judge the stream by.
func (e *Engine) economize(r *record, b *Beat) {
	t := r.description.traits()
	if len(labelsOf(b.Labels)) > len(t.labels) {
		b.Labels, b.Omitted = nil, e.noRoom("the new labels of", b.ID)
	}
	if len(namesOf(b.Gauges)) > len(t.gauges) {
		given := b.Gauges
		b.Gauges, b.Omitted = map[string]float64{}, e.noRoom("the new gauges of", b.ID)
		for rest := t.gauges; rest != ""; {
			var name string
			name, rest = rest.cut()
			if value, ok := given[name]; ok {
				b.Gauges[name] = value
			}
		}
	}
	if slices.ContainsFunc(b.Stalls, func(s Stall) bool { return s.Stack != "" }) {
		for i := range b.Stalls {
			b.Stalls[i].Stack = ""
		}
		b.Omitted = e.noRoom("the stacks of", b.ID)
	}
}
