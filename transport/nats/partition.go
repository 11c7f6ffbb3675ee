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
func (p Partition) Has(id string) bool {
	h := fnv.New32a() // as partition() does
	_, _ = h.Write([]byte(Token(id)))
	return p.Count > 0 && int64(h.Sum32())%int64(p.Count) == int64(p.Index)
}

// String returns a name such as "3of8", which can be part of a bucket's.
func (p Partition) String() string { return fmt.Sprintf("%dof%d", p.Index, p.Count) }

// ForPartition returns c with the Subject on which p's beats arrive.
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
	c.Subject = fmt.Sprintf("%s.part.%d.*", prefix, p.Index)
	return c, nil
}
