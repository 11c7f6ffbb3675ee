package vitalsgrpc

import (
	"time"

	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/transport/wire"
)

// maxBatch is the size in bytes of the largest message that a Sender writes. It is
// small so that answers keep coming on a slow link, and fits a host's own limit.
const maxBatch = 64 << 10

// A batch is an encoded message, and what it takes to make sense of the answer.
type batch struct {
	data    []byte
	origins []origin
}

// An origin is whom one beat was from.
type origin struct {
	id       string
	interval time.Duration
	leaving  bool
}

// message passes the batch through the host's codec as the unknown fields of an empty
// message, which are the same bytes.
func (b batch) message() *emptypb.Empty {
	m := new(emptypb.Empty)
	m.ProtoReflect().SetUnknown(b.data)
	return m
}

// encode returns the batches that carry beats, and the errors of those left out.
func encode(beats []engine.Beat) ([]batch, error) {
	encoded, err := wire.EncodeBatches(beats, maxBatch)
	batches := make([]batch, len(encoded))
	for n, e := range encoded {
		batches[n] = batch{e.Data, make([]origin, len(e.Indexes))}
		for i, at := range e.Indexes {
			batches[n].origins[i] = origin{beats[at].ID, beats[at].Interval, beats[at].Goodbye}
		}
	}
	return batches, err
}
