// Package vitalsgrpc carries beats and the ledger over gRPC.
//
// A monitor calls [Register] on its own server. A worker gives [NewSender] a
// connection, from [Dial] or its own, and hears the monitor's reply to each beat.
// [Watch] follows the ledger from another process.
//
// The links are timed by the real clock, whatever the engine's or emitter's is.
// docs/grpc.md describes the protocol for other languages.
package vitalsgrpc
