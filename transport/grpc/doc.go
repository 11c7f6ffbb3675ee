// Package vitalsgrpc carries beats and the ledger over gRPC.
//
// A monitor calls [Register] on its own server. A worker gives its own connection
// to [NewSender], and hears the monitor's verdict on each beat. [Watch] follows the
// ledger from another process.
//
// The links are timed by the real clock, whatever the engine's or emitter's is.
// docs/grpc.md describes the protocol for other languages.
package vitalsgrpc
