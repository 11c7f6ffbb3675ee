package engine

import (
	"iter"
	"maps"
	"slices"
	"time"
	"unique"
)

// A description is what a sender says of itself that seldom changes. Streams with equal
// descriptions share one copy, which is freed with the last of them. The zero
// description says nothing.
type description struct{ handle unique.Handle[packedTraits] }

type traits struct {
	declared time.Duration // the sender's interval
	path     string
	labels   labels
	gauges   words // their names, sorted
}

// PackedTraits are small enough for registers, which matters since every beat reads them.
type packedTraits struct {
	declared time.Duration
	text     words // the path, the labels as one word, and the gauges' names
}

func describe(t traits) description {
	if t == (traits{}) {
		return description{}
	}
	text := appendWord(appendWord(make([]byte, 0, 256), t.path), string(t.labels))
	return description{unique.Make(packedTraits{t.declared, words(append(text, t.gauges...))})}
}

func (d description) packed() packedTraits {
	if d == (description{}) {
		return packedTraits{}
	}
	return d.handle.Value()
}

func (p packedTraits) unpack() (path string, _ labels, gauges words) {
	if p.text == "" {
		return "", "", ""
	}
	path, rest := p.text.cut()
	list, gauges := rest.cut()
	return path, labels(list), gauges
}

func (d description) traits() traits {
	p := d.packed()
	path, list, gauges := p.unpack()
	return traits{p.declared, path, list, gauges}
}

// Words is a list of strings in one, so that it can be compared and shared. Each
// follows its length.
type words string

const lengthSize = 2 // bytes

// The longest word is all of a stream's labels. This fails to compile if they outgrow it.
const _ = uint16(maxEntries * (maxName + MaxText + 2*lengthSize))

func appendWord(w []byte, word string) []byte {
	return append(append(w, byte(len(word)), byte(len(word)>>8)), word...)
}

// cut returns the first word, of which there must be one, and the others.
func (w words) cut() (string, words) {
	end := lengthSize + int(w[0]) + int(w[1])<<8
	return string(w[lengthSize:end]), w[end:]
}

// appendNames appends the sorted names of a beat's labels or gauges.
func appendNames[V string | float64](names []string, m map[string]V) []string {
	for name := range m {
		names = append(names, name)
	}
	slices.Sort(names)
	return names
}

func namesOf(gauges map[string]float64) words {
	w := make([]byte, 0, 256)
	for _, name := range appendNames(make([]string, 0, maxEntries), gauges) {
		w = appendWord(w, name)
	}
	return words(w)
}

// Labels are words that are names and values in turn, sorted by name.
type labels words

func labelsOf(m map[string]string) labels {
	w := make([]byte, 0, 256)
	for _, name := range appendNames(make([]string, 0, maxEntries), m) {
		w = appendWord(appendWord(w, name), m[name])
	}
	return labels(w)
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
	p := d.packed()
	path, list, names := p.unpack()
	if b.Interval != 0 && b.Interval != p.declared || b.Path != path || len(b.Labels) > 0 && !list.equal(b.Labels) {
		return false
	}
	for rd.description, rd.numGauges = d, 0; names != ""; rd.numGauges++ {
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
	t.path, t.gauges = b.Path, namesOf(b.Gauges)
	if b.Interval != 0 {
		t.declared = b.Interval
	}
	if len(b.Labels) > 0 {
		t.labels = labelsOf(b.Labels)
	}
	rd.match(describe(t), b)
}
