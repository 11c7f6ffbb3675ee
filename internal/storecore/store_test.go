package storecore_test

import (
	"maps"
	"sync"
	"testing"

	"github.com/vitals/vitals/internal/storecore"
	"github.com/vitals/vitals/internal/storecore/storetest"
	"github.com/vitals/vitals/internal/testkit"
)

func TestMain(m *testing.M) { testkit.Main(m) }

// A memory is a backend with small commits, so that most generations take several.
type memory struct {
	mu     sync.Mutex
	head   storecore.Head
	values map[storecore.Key][]byte
}

func (m *memory) Head() storecore.Head {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.head
}

func (m *memory) Get(key storecore.Key) ([]byte, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.values[key], nil
}

func (m *memory) Scan(kind storecore.Kind, visit func(string, []byte) error) error {
	m.mu.Lock()
	values := maps.Clone(m.values)
	m.mu.Unlock()
	for key, value := range values {
		if key.Kind != kind {
			continue
		}
		if err := visit(key.Name, value); err != nil {
			return err
		}
	}
	return nil
}

func (m *memory) Limits() storecore.Limits { return storecore.Limits{Entries: 2, Bytes: 1 << 20} }

func (m *memory) Commit(entries []storecore.Entry, head storecore.Head) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, e := range entries {
		if m.values[e.Key] = e.Value; e.Value == nil {
			delete(m.values, e.Key)
		}
	}
	m.head = head
	return nil
}

func TestSuite(t *testing.T) {
	storetest.Run(t, func(t *testing.T) storetest.Place {
		m := &memory{values: map[storecore.Key][]byte{}}
		return storetest.OfBackend(t, func() (storecore.Backend, func()) { return m, func() {} })
	})
}
