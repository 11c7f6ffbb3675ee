package main

import (
	"context"
	"encoding/json"

	"google.golang.org/grpc"
)

// This file stands in for the code that protoc generates from your own service.

// A heartbeat is what an agent sends every 5 s.
type heartbeat struct {
	Counter  uint64
	Activity string
	Running  bool
}

var service = grpc.ServiceDesc{
	ServiceName: "example.Control",
	HandlerType: (*any)(nil),
	Streams: []grpc.StreamDesc{{
		StreamName: "Connect", ClientStreams: true, ServerStreams: true,
		Handler: func(s any, stream grpc.ServerStream) error { return s.(*server).Connect(stream) },
	}},
}

type jsonCodec struct{}

func (jsonCodec) Name() string                       { return "json" }
func (jsonCodec) Marshal(v any) ([]byte, error)      { return json.Marshal(v) }
func (jsonCodec) Unmarshal(data []byte, v any) error { return json.Unmarshal(data, v) }

func openStream(ctx context.Context, conn *grpc.ClientConn) (grpc.ClientStream, error) {
	return conn.NewStream(ctx, &service.Streams[0], "/example.Control/Connect", grpc.ForceCodec(jsonCodec{}))
}
