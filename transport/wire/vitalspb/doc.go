// Package vitalspb is the Go form of vitals.proto.
//
// To regenerate it, install protoc and run go generate here. The plugin is built
// from the protobuf version in go.mod.
package vitalspb

//go:generate sh -c "protoc --plugin=protoc-gen-go=$(go tool -n protoc-gen-go) --go_out=../../.. --go_opt=paths=source_relative -I ../../.. transport/wire/vitalspb/vitals.proto"
