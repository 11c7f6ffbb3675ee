package main

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/vitals/vitals/internal/seconds"
)

// flagsFromEnv sets each flag that the command line left alone from its variable.
// They are read here, and not as defaults, so that --help never shows a secret.
func flagsFromEnv(flags *pflag.FlagSet) error {
	var errs []error
	flags.VisitAll(func(f *pflag.Flag) {
		name := "VITALS_" + strings.ToUpper(strings.ReplaceAll(f.Name, "-", "_"))
		text := strings.TrimSpace(os.Getenv(name))
		if text == "" || f.Changed || f.Name == "help" || f.Name == "version" {
			return
		}
		values := []string{text}
		if f.Value.Type() == "stringArray" {
			values = strings.Split(text, ",")
		}
		for _, value := range values {
			if err := f.Value.Set(strings.TrimSpace(value)); err != nil {
				errs = append(errs, fmt.Errorf("invalid %s: %w", name, err))
			}
		}
		f.Changed = true
	})
	return errors.Join(errs...)
}

// durationVar defines a duration flag whose default is *d.
func durationVar(flags *pflag.FlagSet, d *time.Duration, name, usage string) {
	flags.Var((*seconds.Value)(d), name, usage)
}
