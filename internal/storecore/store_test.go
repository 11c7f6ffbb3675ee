package storecore_test

import (
	"maps"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/vitals/vitals/engine"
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

// A hanging backend does not return from a commit until its gate is open.
type hanging struct {
	memory
	gate atomic.Pointer[chan struct{}]
}

func (h *hanging) Commit(entries []storecore.Entry, head storecore.Head) error {
	if gate := h.gate.Load(); gate != nil {
		<-*gate
	}
	return h.memory.Commit(entries, head)
}

func TestStoreThatHangsIsFailingUntilItAnswers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		eng, backend := testkit.Engine(t, engine.Config{}), &hanging{memory: memory{values: map[storecore.Key][]byte{}}}
		st, err := storecore.Open(t.Context(), eng, backend, storecore.Config{})
		testkit.Must(t, err)
		gate := make(chan struct{})
		backend.gate.Store(&gate)
		testkit.Must(t, eng.Expect("job"))

		var errs []string
		for range 2 {
			time.Sleep(storecore.SyncTimeout - time.Second)
			errs = append(errs, st.Status().Error)
		}
		close(gate)
		testkit.Must(t, eng.Sync(t.Context(), "job"))
		errs = append(errs, st.Status().Error)
		testkit.Must(t, st.Close())
		testkit.Equal(t, errs, []string{"", "a commit has taken over 10s", ""})
	})
}

func TestSuite(t *testing.T) {
	storetest.Run(t, func(t *testing.T) storetest.Place {
		m := &memory{values: map[storecore.Key][]byte{}}
		return storetest.OfBackend(t, func() (storecore.Backend, func()) { return m, func() {} })
	})
}
