package vitalsgrpc

import (
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"google.golang.org/protobuf/proto"

	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/internal/testkit"
	"github.com/vitals/vitals/transport/wire"
	"github.com/vitals/vitals/transport/wire/vitalspb"
)

// samples are beats that between them tell every field from every other.
func samples() []engine.Beat {
	beats := []engine.Beat{{ID: "bare"}, {ID: "zeros", Labels: map[string]string{"a": "", "b": strings.Repeat("x", 256)}, Gauges: map[string]float64{"a": 0}}}
	for flag, fields := 0, 0; flag <= fields; flag++ {
		var b engine.Beat
		fields = 0
		fill(reflect.ValueOf(&b).Elem(), &fields, flag)
		beats = append(beats, b)
	}
	return beats
}

// generated reads a batch with protoc's code, which the hand-written must agree with.
func generated(data []byte) (beats []engine.Beat, err error) {
	var p vitalspb.Batch
	err = proto.Unmarshal(data, &p)
	for _, b := range p.GetBeats() {
		beats = append(beats, wire.FromProto(b))
	}
	return beats, err
}

func TestBatchesAreWrittenAsTheSchemaSays(t *testing.T) {
	want := slices.Repeat(samples(), 60)
	batches, err := encode(want)
	testkit.Must(t, err)
	testkit.Equal(t, len(batches), 2)
	var got []engine.Beat
	for _, b := range batches {
		data, err := proto.Marshal(b.message())
		testkit.Must(t, err)
		beats, err := generated(data)
		testkit.Must(t, err)
		testkit.Equal(t, len(data) <= maxBatch && len(beats) == len(b.origins), true)
		got = append(got, beats...)
	}
	testkit.Equal(t, got, want)
}

// FuzzScanner requires that whatever the generated code reads, the scanner reads
// the same, and that nothing makes it panic.
func FuzzScanner(f *testing.F) {
	rng := rand.New(rand.NewPCG(1, 2))
	for _, b := range samples() {
		batches, err := wire.Batches([]engine.Beat{b, {ID: "after"}}, maxBatch)
		testkit.Must(f, err)
		data, err := proto.MarshalOptions{Deterministic: true}.Marshal(batches[0])
		testkit.Must(f, err)
		f.Add(data)
		for range 30 {
			damaged := slices.Clone(data)
			damaged[rng.IntN(len(data))] = byte(rng.Uint32())
			f.Add(damaged)
		}
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		var got []engine.Beat
		s := newScanner(data)
		for b := new(engine.Beat); s.next(b); {
			kept := *b
			kept.Labels, kept.Gauges = maps.Clone(b.Labels), maps.Clone(b.Gauges)
			got = append(got, kept)
		}
		if want, err := generated(data); err == nil {
			if diff := cmp.Diff(want, got, cmpopts.EquateEmpty(), cmpopts.EquateNaNs()); diff != "" || s.broken {
				t.Fatalf("broken: %v; (-want +got):\n%s", s.broken, diff)
			}
		}
	})
}
