package vitalsgrpc

import "google.golang.org/grpc"

// The service is described by hand. A generated stub would sit beside the messages,
// and make every program that uses them link gRPC.
const serviceName = "vitals.v1.Vitals"

var (
	beatDesc = grpc.StreamDesc{
		StreamName: "Beat", ClientStreams: true, ServerStreams: true,
		Handler: func(s any, stream grpc.ServerStream) error { return s.(*Service).beat(stream) },
	}
	watchDesc = grpc.StreamDesc{
		StreamName: "Watch", ServerStreams: true,
		Handler: func(s any, stream grpc.ServerStream) error { return s.(*Service).watch(stream) },
	}
	serviceDesc = grpc.ServiceDesc{
		ServiceName: serviceName,
		HandlerType: (*any)(nil),
		Streams:     []grpc.StreamDesc{beatDesc, watchDesc},
		Metadata:    "transport/wire/vitalspb/vitals.proto",
	}
)

func methodOf(desc *grpc.StreamDesc) string { return "/" + serviceName + "/" + desc.StreamName }
