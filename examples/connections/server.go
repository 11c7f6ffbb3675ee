package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/vitals/vitals/engine"
)

// A server is a control plane to which each agent keeps a stream open.
type server struct {
	agents *engine.Engine
}

// Connect serves one agent until it leaves, has been silent for 15 s, or connects again.
func (s *server) Connect(stream grpc.ServerStream) error {
	id := strings.Join(metadata.ValueFromIncomingContext(stream.Context(), "agent"), "") // yours would come from its credentials
	conn, ctx, err := s.agents.Track(stream.Context(), id)
	if err != nil {
		return status.Error(codes.InvalidArgument, err.Error())
	}
	defer conn.Close()

	// Only the handler's return interrupts a read, so reading needs a goroutine.
	ended := make(chan error, 1)
	go func() { ended <- read(stream, conn) }()
	select {
	case err := <-ended:
		return err
	case <-ctx.Done():
		return status.Error(codes.Unavailable, context.Cause(ctx).Error())
	}
}

func read(stream grpc.ServerStream, conn *engine.Conn) error {
	for {
		var hb heartbeat
		err := stream.RecvMsg(&hb)
		if errors.Is(err, io.EOF) {
			return conn.Beat(engine.Beat{Goodbye: true})
		}
		if err == nil {
			err = conn.Beat(engine.Beat{Progress: hb.Counter, Activity: hb.Activity, Busy: hb.Running, Idle: !hb.Running})
		}
		if err != nil {
			return err
		}
	}
}

// stuck lists the agents that are connected and running, but getting nowhere.
func (s *server) stuck() (lines []string) {
	for _, agent := range s.agents.Find(engine.Query{States: []engine.State{engine.Stuck}}) {
		lines = append(lines, fmt.Sprintf("%s at %q", agent.ID, agent.Activity))
	}
	return lines
}
