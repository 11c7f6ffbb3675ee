package main

import "github.com/spf13/cobra"

func tuneCommand() *cobra.Command { return &cobra.Command{Use: "tune", Hidden: true} }
