package main

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/vitals/vitals/internal/printable"
)

// listType is the type of a flag that may be repeated. Its variable is a list with commas.
const listType = "stringArray"

// variables returns the flags that the environment can set, by their variables' names.
func variables(flags *pflag.FlagSet) map[string]*pflag.Flag {
	all := map[string]*pflag.Flag{}
	flags.VisitAll(func(f *pflag.Flag) {
		if f.Name != "help" && f.Name != "version" {
			all["VITALS_"+strings.ToUpper(strings.ReplaceAll(f.Name, "-", "_"))] = f
		}
	})
	return all
}

// flagsFromEnv sets each flag that the command line left alone from its variable.
// They are read here, and not as defaults, so that --help never shows a secret.
func flagsFromEnv(flags *pflag.FlagSet) error {
	var errs []error
	for name, f := range variables(flags) {
		text := strings.TrimSpace(os.Getenv(name))
		if text == "" || f.Changed {
			continue
		}
		values := []string{text}
		if f.Value.Type() == listType {
			values = strings.Split(text, ",")
		}
		for _, value := range values {
			if err := f.Value.Set(strings.TrimSpace(value)); err != nil {
				errs = append(errs, fmt.Errorf("invalid %s: %w", name, err))
			}
		}
		f.Changed = true
	}
	return errors.Join(errs...)
}

// notOurs matches entries of the environment that are not meant for the command: those
// that Kubernetes sets for a service named vitals, and the switches of the test suite.
var notOurs = regexp.MustCompile(`^\w+(_SERVICE_(HOST|PORT\w*)=|_PORT=(tcp|udp)://|_PORT_\d+_)|^VITALS_(REQUIRE_TOOLS|FAULTS)=`)

// warnOfUnknownVariables names each VITALS_ variable that no command has a flag for.
// A misspelt one would leave a default in force unnoticed. It never shows a value.
func warnOfUnknownVariables(root *cobra.Command, stderr io.Writer) {
	known := map[string]*pflag.Flag{}
	for _, cmd := range root.Commands() {
		maps.Copy(known, variables(cmd.Flags()))
	}
	for _, entry := range os.Environ() {
		name, _, _ := strings.Cut(entry, "=")
		if !strings.HasPrefix(name, "VITALS_") || known[name] != nil || notOurs.MatchString(entry) {
			continue
		}
		hint := ""
		if like := slices.DeleteFunc(slices.Sorted(maps.Keys(known)), func(other string) bool {
			return !strings.HasPrefix(other, name+"_") && !strings.HasPrefix(name, other+"_")
		}); len(like) > 0 {
			hint = "; did you mean " + strings.Join(like, " or ") + "?"
		}
		fmt.Fprintf(stderr, "vitals: %s is ignored, since no command has such a flag%s\n", printable.Text(name), hint)
	}
}
