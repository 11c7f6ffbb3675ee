package vitalsgrpc

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/transport/wire"
	"github.com/vitals/vitals/transport/wire/vitalspb"
)

// maxRefusals bounds an Ack. It is more than a Sender's batch has beats.
const maxRefusals = 1 << 14

// beat serves one Beat call. Its end is no news: the worker may have another.
func (s *Service) beat(stream grpc.ServerStream) error {
	timeout := s.eng.Config().Timeout
	limit := max(timeout, 3*s.cfg.Interval)
	return s.supervise(limit, func(extend func(time.Duration)) error {
		for {
			batch := new(vitalspb.Batch)
			if err := stream.RecvMsg(batch); err != nil {
				return s.unread(err)
			}
			ack, slowest, err := s.answer(stream.Context(), batch.GetBeats())
			if err != nil {
				return err
			}
			limit = max(limit, 3*slowest)
			extend(limit)
			ack.TimeoutMs = toMillis(timeout)
			if err := stream.SendMsg(ack); err != nil {
				return err
			}
		}
	})
}

// unread counts a message that gRPC refused, and returns the call's result.
func (s *Service) unread(err error) error {
	switch st := status.Convert(err); {
	case errors.Is(err, io.EOF):
		return nil
	case st.Code() == codes.ResourceExhausted:
		s.source.Refuse(fmt.Errorf("%w: %s", engine.ErrTooLarge, st.Message()))
	case st.Code() == codes.Internal:
		s.source.Refuse(fmt.Errorf("%w: %s", engine.ErrMalformed, st.Message()))
	}
	return err
}

// answer gives beats to the engine. It also returns the longest interval that any
// of those taken declares.
func (s *Service) answer(ctx context.Context, beats []*vitalspb.Beat) (ack *vitalspb.Ack, slowest time.Duration, err error) {
	ack = &vitalspb.Ack{States: make([]vitalspb.State, len(beats))}
	refuse := func(i int, refusal error) {
		if errors.Is(refusal, engine.ErrClosed) {
			err = errShutdown
		} else if len(ack.Refusals) < maxRefusals {
			ack.Refusals = append(ack.Refusals, refusalToProto(i, refusal))
		}
	}

	// Beats go to the engine in runs, which share one reading of its clock.
	var buffer [32]engine.Beat
	run, first := buffer[:0], 0
	flush := func(next int) {
		s.source.ObserveEach(run, func(i int, state engine.State, refusal error) {
			if ack.States[first+i] = vitalspb.State(state); refusal != nil {
				refuse(first+i, refusal)
			} else {
				slowest = max(slowest, run[i].Interval)
			}
		})
		run, first = run[:0], next
	}
	for i, p := range beats {
		if refusal := s.authorize(ctx, p.GetId()); refusal != nil {
			flush(i + 1)
			refuse(i, refusal)
		} else if run = append(run, wire.FromProto(p)); len(run) == len(buffer) {
			flush(i + 1)
		}
	}
	flush(len(beats))
	return ack, slowest, err
}

func (s *Service) authorize(ctx context.Context, id string) error {
	if s.cfg.Authorize == nil {
		return nil
	}
	err := ask(ctx, s.cfg.Authorize, id)
	if err != nil {
		// Only the text is kept, so that the hook's error cannot pass for another cause.
		err = fmt.Errorf("%w: %.64q: %s", engine.ErrForbidden, id, err.Error())
		s.source.Refuse(err)
	}
	return err
}
