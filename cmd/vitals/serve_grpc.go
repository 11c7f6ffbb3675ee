package main

import "github.com/spf13/pflag"

type grpcOptions struct{}

func (*grpcOptions) register(*pflag.FlagSet) {}

func (*monitor) startGRPC(*grpcOptions) error { return nil }
