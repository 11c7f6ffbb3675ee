package store

import (
	"encoding/base64"
	"errors"
	"slices"
	"strings"

	"github.com/vitals/vitals/internal/storecore"
)

const leaseKey = "lease"

// A lease says who leads. Every commit rewrites it.
type lease struct {
	storecore.Head

	// Term is drawn at random by each leader.
	Term string `json:"term"`
	// Holder is empty once the leader has given the lease up.
	Holder     string `json:"holder"`
	DurationMS int64  `json:"duration_ms"`
	// Blind names sources through which the leader cannot hear.
	Blind []string `json:"blind,omitempty"`

	// Commit counts the commits of all leaders. If it goes down, JetStream has lost some.
	Commit uint64 `json:"commit"`
	// Repairs counts the times that a leader has begun to write again what was lost, and
	// Repairing is set until it has.
	Repairs   uint64 `json:"repairs,omitzero"`
	Repairing bool   `json:"repairing,omitzero"`
}

// bucketKey encodes a key in the few characters that a bucket allows.
func bucketKey(key storecore.Key) string {
	return string(key.Kind) + "." + base64.RawURLEncoding.EncodeToString([]byte(key.Name))
}

func parseKey(text string) (storecore.Key, error) {
	kind, encoded, _ := strings.Cut(text, ".")
	name, err := base64.RawURLEncoding.DecodeString(encoded)
	if i := slices.Index(storecore.Kinds, storecore.Kind(kind)); i >= 0 && err == nil {
		return storecore.Key{Kind: storecore.Kinds[i], Name: string(name)}, nil
	}
	return storecore.Key{}, errors.New("vitals writes no such key")
}
