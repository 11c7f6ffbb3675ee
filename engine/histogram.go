package engine

import (
	"math/bits"
	"slices"
	"time"
)

// A Histogram counts durations. Counts[i] is the number above Bounds[i-1] and up
// to Bounds[i]; the last count, which has no bound, is of all longer ones.
type Histogram struct {
	Bounds []time.Duration `json:"bounds_ns"`
	Counts []uint64        `json:"counts"`
	// Seconds is the sum of the durations.
	Seconds float64 `json:"sum_seconds"`
}

const (
	decades    = 10 // from a millisecond to past MaxInterval
	perDecade  = 10
	numBuckets = decades*perDecade + 1
)

// bucketBounds are round numbers, so that the usual timeouts fall on them exactly.
// firstBucket gives, by a duration's length in bits, where to start looking.
var bucketBounds, firstBucket = func() (bounds [numBuckets]time.Duration, first [65]uint8) {
	unit := time.Millisecond / 10
	for d := range decades {
		for i, m := range [perDecade]time.Duration{10, 12, 15, 20, 25, 30, 40, 50, 60, 80} {
			bounds[d*perDecade+i] = m * unit
		}
		unit *= 10
	}
	bounds[numBuckets-1] = never
	for n := 1; n < 64; n++ {
		i, _ := slices.BinarySearch(bounds[:], time.Duration(1)<<(n-1))
		first[n] = uint8(i)
	}
	return bounds, first
}()

// gaps is two histograms, of the gaps between beats and between progress. They are
// interleaved because a steady beat adds the same gap to both.
type gaps struct {
	nanos  [2]float64
	counts [numBuckets][2]uint64
}

const beatGap, progressGap = 0, 1

func bucketOf(d time.Duration) uint8 {
	i := firstBucket[bits.Len64(uint64(d))]
	for d > bucketBounds[i] {
		i++
	}
	return i
}

func (g *gaps) add(kind int, bucket uint8, d time.Duration) {
	g.counts[bucket][kind]++
	g.nanos[kind] += float64(d)
}

func newHistogram() Histogram {
	return Histogram{Bounds: slices.Clone(bucketBounds[:numBuckets-1]), Counts: make([]uint64, numBuckets)}
}

func (g *gaps) addTo(sum *Histogram, kind int) {
	for i, n := range g.counts {
		sum.Counts[i] += n[kind]
	}
	sum.Seconds += g.nanos[kind] / float64(time.Second)
}
