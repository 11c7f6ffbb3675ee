// Package farewell holds the rule of the beat before a goodbye.
//
// A monitor takes no goodbye from a run that it has not heard while another run,
// perhaps just killed, still has the stream. So an emitter that has not yet been
// heard puts a plain beat directly before its goodbye, and a sender that tries a
// goodbye again within moments repeats that beat too.
package farewell

import "github.com/vitals/vitals/engine"

// Includes reports whether beats[i] is a goodbye, or the beat before one.
func Includes(beats []engine.Beat, i int) bool {
	return beats[i].Goodbye || i+1 < len(beats) && beats[i+1].Goodbye && beats[i+1].ID == beats[i].ID
}
