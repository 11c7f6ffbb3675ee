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
	"google.golang.org/protobuf/types/known/emptypb"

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
			message := new(emptypb.Empty)
			if err := stream.RecvMsg(message); err != nil {
				return s.unread(err)
			}
			ack, slowest, err := s.answer(stream.Context(), message.ProtoReflect().GetUnknown())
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

// unread counts a message that could not be read, and returns the call's result.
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

// answer gives a batch to the engine. It also returns the longest interval that any
// beat taken declares.
func (s *Service) answer(ctx context.Context, data []byte) (ack *vitalspb.Ack, slowest time.Duration, err error) {
	if len(data) > wire.MaxMessage {
		return nil, 0, s.unread(status.Errorf(codes.ResourceExhausted, "the batch has over %d bytes", wire.MaxMessage))
	}
	ack = &vitalspb.Ack{States: make([]vitalspb.State, 0, len(data)/32)}
	note := func(state engine.State, refusal error) {
		if errors.Is(refusal, engine.ErrClosed) {
			err = errShutdown
		} else if refusal != nil && len(ack.Refusals) < maxRefusals {
			ack.Refusals = append(ack.Refusals, refusalToProto(len(ack.States), refusal))
		}
		ack.States = append(ack.States, vitalspb.State(state))
	}

	observe := func(beats []engine.Beat) {
		s.source.ObserveEach(beats, func(i int, state engine.State, refusal error) {
			if note(state, refusal); refusal == nil {
				slowest = max(slowest, beats[i].Interval)
			}
		})
	}
	if wire.DecodeBatch(data, func(beats []engine.Beat) {
		from := 0
		for i := range beats {
			if refusal := s.authorize(ctx, beats[i].ID); refusal != nil {
				observe(beats[from:i])
				note(0, refusal)
				from = i + 1
			}
		}
		observe(beats[from:])
	}) != nil {
		return nil, 0, s.unread(status.Error(codes.Internal, "the batch is not valid protobuf")) // gRPC's own code for that
	}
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
