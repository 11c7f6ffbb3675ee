package vitalsnats

import (
	"fmt"
	"hash/fnv"

	"github.com/vitals/vitals/engine"
)

// A Partition is one of the parts into which the servers split the beats, given
// this subject mapping, here for eight:
//
//	"vitals.beat.*": "vitals.part.{{partition(8,1)}}.{{wildcard(1)}}"
//
// Index runs from zero to below Count. See docs/scaling.md.
type Partition struct{ Index, Count int }

// Has reports whether the servers send the beats of id to p.
func (p Partition) Has(id string) bool { return p.Count > 0 && partitionOf(id, p.Count) == p }

// partitionOf returns the one of count partitions that has id, or zero if there are none.
func partitionOf(id string, count int) Partition {
	if count == 0 {
		return Partition{}
	}
	h := fnv.New32a() // as partition() does
	_, _ = h.Write([]byte(Token(id)))
	return Partition{int(int64(h.Sum32()) % int64(count)), count}
}

// String returns a name such as "3of8", which can be part of a bucket's.
func (p Partition) String() string { return fmt.Sprintf("%dof%d", p.Index, p.Count) }

// ForPartition returns c with the Subject on which p's beats arrive. With a shared
// store, its receiver also sends the HTTP and gRPC beats of other partitions to them.
func (c Config) ForPartition(p Partition) (Config, error) {
	prefix, err := c.prefix()
	switch {
	case err != nil:
		return c, err
	case p.Index < 0 || p.Index >= p.Count:
		return c, fmt.Errorf("%w: partition %d of %d must be at least 0 and below the count", engine.ErrConfig, p.Index, p.Count)
	case c.Subject != "":
		return c, fmt.Errorf("%w: Subject %.64q cannot be partitioned; map it to %s.part instead", engine.ErrConfig, c.Subject, prefix)
	}
	c.Subject, c.partition = fmt.Sprintf("%s.part.%d.*", prefix, p.Index), p
	return c, nil
}
