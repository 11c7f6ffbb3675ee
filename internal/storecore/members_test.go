package storecore

import (
	"encoding/json"
	"math/rand/v2"
	"reflect"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/internal/testkit"
)

// fill gives a field a value that is not zero, whatever fields are added later.
func fill(field reflect.Value, rng *rand.Rand) {
	switch f := field.Addr().Interface().(type) {
	case *time.Time:
		*f = time.Unix(1e9, rng.Int64N(1e9)).In(time.FixedZone("", 3600*rng.IntN(2)))
	case *time.Duration:
		*f = time.Duration(1+rng.IntN(1e9)) * time.Millisecond
	case *engine.State:
		*f = engine.Dead
	case *engine.Cause:
		*f = engine.CauseMissed
	case *string:
		*f = []string{"plain", "é \"\\\n\x00<\u2028 😀"}[rng.IntN(2)]
	case *bool:
		*f = true
	case *int:
		*f = 1 + rng.IntN(1e6)
	case *uint64:
		*f = rng.Uint64()
	case *map[string]string:
		*f = map[string]string{"a\"": "é\n", "b": ""}
	default:
		if field.Kind() == reflect.Slice {
			field.Set(reflect.MakeSlice(field.Type(), 1, 1))
		}
	}
}

func agreeWithJSON[T any](t *testing.T, list members[T]) {
	rng, quick := rand.New(rand.NewPCG(1, 2)), 0
	for range 500 {
		var v, want, got T
		fields := reflect.ValueOf(&v).Elem()
		fill(fields.FieldByName("State"), rng)
		if cause := fields.FieldByName("Cause"); cause.IsZero() {
			fill(cause, rng)
		}
		for range rng.IntN(6) {
			fill(fields.Field(rng.IntN(fields.NumField())), rng)
		}
		testkit.Must(t, json.Unmarshal(Encode(v), &want))
		encoded := list.encode(nil, v)
		testkit.Must(t, json.Unmarshal(encoded, &got))
		testkit.Equal(t, got, want)

		for _, text := range [][]byte{encoded, Encode(v)} {
			if got = *new(T); list.decode(gjson.ParseBytes(text), &got) {
				testkit.Equal(t, got, want)
				quick++
			}
			testkit.Equal(t, list.decode(gjson.ParseBytes(text[:len(text)-1]), new(T)), false)
		}
	}
	testkit.Equal(t, quick > 200, true)
}

func TestListedMembersAgreeWithEncodingJSON(t *testing.T) {
	agreeWithJSON(t, streamMembers)
	agreeWithJSON(t, changeMembers)
}
