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
	"github.com/vitals/vitals/internal/codec"
	"github.com/vitals/vitals/transport/wire"
	"github.com/vitals/vitals/transport/wire/vitalspb"
)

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
	allow := func(b *engine.Beat) error { return s.authorize(ctx, b.ID) }
	note := func(b *engine.Beat, reply engine.Reply) {
		switch {
		case reply.Err == nil:
			slowest = max(slowest, b.Interval)
		case errors.Is(reply.Err, engine.ErrClosed):
			err = errShutdown
		case len(ack.Refusals) < codec.MaxRefusals:
			r := codec.Describe(b.ID, reply.Err)
			ack.Refusals = append(ack.Refusals, &vitalspb.Refusal{Index: uint32(len(ack.States)), Reason: r.Reason, Message: r.Message})
		}
		ack.States = append(ack.States, vitalspb.State(reply.State))
	}
	if codec.DecodeBatch(data, func(beats []engine.Beat) { codec.Answer(s.source, beats, allow, note) }) != nil {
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
	}
	return err
}
