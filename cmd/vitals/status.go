package main

import (
	"encoding/json"
	"errors"
	"strings"

	"github.com/spf13/cobra"

	"github.com/vitals/vitals/engine"
)

// statusOptions are the flags of vitals status.
type statusOptions struct {
	servers, states []string
	login           login
	asJSON          bool
}

func statusCommand() *cobra.Command {
	var o statusOptions
	cmd := &cobra.Command{
		Use:   "status",
		Short: "List the streams of a monitor or a fleet of them, trouble first",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			states, err := parseStates(o.states)
			if err != nil {
				return err
			}
			r, unreached := o.fleet().list(cmd.Context(), states)
			switch {
			case r.Time.IsZero():
				return unreached
			case o.asJSON:
				return errors.Join(json.NewEncoder(cmd.OutOrStdout()).Encode(r), unreached)
			}
			return errors.Join(r.print(cmd.OutOrStdout()), unreached)
		},
	}
	f := cmd.Flags()
	f.StringArrayVar(&o.servers, "server", nil, "`URL` of a monitor; may be repeated (default http://"+defaultHTTP+")")
	o.login.register(f)
	f.StringArrayVar(&o.states, "state", nil, "list only these `states`, such as dead,stuck")
	f.BoolVar(&o.asJSON, "json", false, "print JSON")
	return cmd
}

func (o *statusOptions) fleet() (f fleet) {
	for _, server := range splitList(o.servers) {
		f = append(f, &client{server: server, login: o.login})
	}
	if f == nil {
		return fleet{{server: "http://" + defaultHTTP, login: o.login}}
	}
	return f
}

// splitList returns the items of a flag that may be both repeated and a list.
func splitList(values []string) []string {
	return strings.FieldsFunc(strings.Join(values, ","), func(r rune) bool { return r == ',' || r == ' ' })
}

func parseStates(values []string) (states []engine.State, err error) {
	for _, name := range splitList(values) {
		var state engine.State
		if err := state.UnmarshalText([]byte(name)); err != nil {
			return nil, errors.New("--state: " + err.Error())
		}
		states = append(states, state)
	}
	return states, nil
}
