package main

import "github.com/spf13/pflag"

type sseOptions struct{}

func (*sseOptions) register(*pflag.FlagSet) {}

func (*monitor) startSSE(*sseOptions) error { return nil }
