package engine

import (
	"iter"
	"maps"
	"slices"
	"strings"
	"time"
	"unique"
)

// A description is what a sender says of itself that seldom changes. Streams with equal
// descriptions share one copy, which is freed with the last of them. The zero
// description says nothing.
type description struct{ handle unique.Handle[traits] }

type traits struct {
	declared time.Duration // the sender's interval
	path     string
	labels   labels
	gauges   words // their names, sorted
}

func describe(t traits) description {
	if t == (traits{}) {
		return description{}
	}
	return description{unique.Make(t)}
}

func (d description) traits() traits {
	if d == (description{}) {
		return traits{}
	}
	return d.handle.Value()
}

// Words is a list of strings in one, so that it can be compared and shared. Each is
// followed by a byte that UTF-8 does not use.
type words string

const wordEnd = 0xff

func joinWords(list []string) words {
	var w strings.Builder
	for _, word := range list {
		w.WriteString(word)
		w.WriteByte(wordEnd)
	}
	return words(w.String())
}

// cut returns the first word, of which there must be one, and the others.
func (w words) cut() (string, words) {
	i := strings.IndexByte(string(w), wordEnd)
	return string(w[:i]), w[i+1:]
}

// Labels are words that are names and values in turn, sorted by name.
type labels words

func labelsOf(m map[string]string) labels {
	var list []string
	for _, name := range slices.Sorted(maps.Keys(m)) {
		list = append(list, name, m[name])
	}
	return labels(joinWords(list))
}

func (l labels) all() iter.Seq2[string, string] {
	return func(yield func(name, value string) bool) {
		for w := words(l); w != ""; {
			var name, value string
			name, w = w.cut()
			if value, w = w.cut(); !yield(name, value) {
				return
			}
		}
	}
}

func (l labels) get(name string) (string, bool) {
	for have, value := range l.all() {
		if have == name {
			return value, true
		}
	}
	return "", false
}

func (l labels) equal(m map[string]string) bool {
	n := 0
	for name, value := range l.all() {
		if given, ok := m[name]; !ok || given != value {
			return false
		}
		n++
	}
	return n == len(m)
}

// toMap returns l with over laid over it, or nil if both are empty.
func (l labels) toMap(over labels) map[string]string {
	if l == "" && over == "" {
		return nil
	}
	m := maps.Collect(l.all())
	maps.Insert(m, over.all())
	return m
}

// A reading is a beat's description and gauges, in the form that a record keeps.
type reading struct {
	source      *Source
	description description
	gauges      [maxEntries]float64
	numGauges   int
}

// match fills in the reading if d describes b too, as it nearly always does. What d
// holds is valid, so that part of b then needs no other check.
func (rd *reading) match(d description, b *Beat) bool {
	t := d.traits()
	if b.Interval != 0 && b.Interval != t.declared || b.Path != t.path || len(b.Labels) > 0 && !t.labels.equal(b.Labels) {
		return false
	}
	rd.description, rd.numGauges = d, 0
	for names := t.gauges; names != ""; rd.numGauges++ {
		var name string
		name, names = names.cut()
		v, ok := b.Gauges[name]
		if !ok || !finite(v) {
			return false
		}
		rd.gauges[rd.numGauges] = v
	}
	return rd.numGauges == len(b.Gauges)
}

// read fills in the reading of b, which must be normalized. What b leaves unsaid stays as in d.
func (rd *reading) read(d description, b *Beat) {
	if rd.match(d, b) {
		return
	}
	t := d.traits()
	t.path, t.gauges = b.Path, joinWords(slices.Sorted(maps.Keys(b.Gauges)))
	if b.Interval != 0 {
		t.declared = b.Interval
	}
	if len(b.Labels) > 0 {
		t.labels = labelsOf(b.Labels)
	}
	rd.match(describe(t), b)
}
