package engine

import "slices"

// A shelf keeps a shard's bodies side by side, each in the place that its record's
// position gives. A beat can thus fetch a record and its body at once. Following the
// record's pointer would make it wait for one cache miss after the other.
//
// Only speed depends on it: a body that is too wide for its place stays where it is.
type shelf struct {
	places []byte
	width  int32 // of each place
	misses int32 // bodies found too wide since the width was chosen
}

// touch reads both ends of a place, so that the cache has it.
func (h *shelf) touch(pos int) byte {
	end := (pos + 1) * int(h.width)
	if end == 0 {
		return 0
	}
	return h.places[end-int(h.width)] + h.places[end-1]
}

// put moves r's body to the place for pos, and reports whether it fits there. The body
// keeps its capacity, which counts towards the table's size.
func (h *shelf) put(r *record, pos int) bool {
	if cap(r.body) > int(h.width) {
		return false
	}
	start := pos * int(h.width)
	r.body = append(h.places[start:start:start+cap(r.body)], r.body...)
	return true
}

// keep is put for a body that is new or has grown. Once many have not fitted, it
// chooses the width again.
func (h *shelf) keep(records []record, pos int) {
	if !h.put(&records[pos], pos) {
		if h.misses++; int(h.misses) > len(records)/4 {
			h.fit(records)
		}
	}
}

// fit makes a place for as many bodies as records has room for. The width suits seven
// in eight of them, but is at most twice the mean, so that a few cannot waste much.
func (h *shelf) fit(records []record) {
	sizes, total := make([]int, len(records)), 0
	for i := range records {
		sizes[i] = cap(records[i].body)
		total += sizes[i]
	}
	width := 0
	if len(sizes) > 0 {
		slices.Sort(sizes)
		width = min(sizes[len(sizes)*7/8], 2*total/len(sizes))
	}
	if h.misses = 0; width == int(h.width) && width*cap(records) == len(h.places) {
		return
	}
	h.places, h.width = make([]byte, width*cap(records)), int32(width)
	for i := range records {
		if r := &records[i]; !h.put(r, i) {
			r.body = append(make(body, 0, cap(r.body)), r.body...) // or it could keep the old places alive
		}
	}
}
