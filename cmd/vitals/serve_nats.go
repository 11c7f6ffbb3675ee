package main

import (
	"cmp"
	"fmt"

	"github.com/nats-io/nats.go"
	"github.com/spf13/pflag"

	"github.com/vitals/vitals/engine"
	vitalsnats "github.com/vitals/vitals/transport/nats"
)

type natsOptions struct {
	url, listen   string
	login         natsLogin
	receiver      vitalsnats.Config
	ignorePayload bool
}

func (o *natsOptions) register(f *pflag.FlagSet) {
	f.StringVar(&o.url, "nats", "", "`URL` of a NATS deployment to listen on, in place of the embedded server")
	f.StringVar(&o.listen, "nats-listen", "127.0.0.1:4222", "`address` of the embedded NATS server")
	f.StringVar(&o.receiver.Prefix, "nats-prefix", "vitals", "first tokens of the subjects for beats and events")
	f.StringVar(&o.receiver.Subject, "nats-subject", "", "subject `pattern` of beats, whose wildcards are the id (default PREFIX.beat.>)")
	f.BoolVar(&o.ignorePayload, "nats-ignore-payload", false, "take any message on the subject for a bare beat")
	f.BoolVar(&o.receiver.PublishEvents, "nats-events", false, "publish each change on PREFIX.event.<id>")
	o.login.register(f)
}

func (m *monitor) startNATS(o *natsOptions) error {
	nc, err := m.connectNATS(o)
	if err != nil {
		return err
	}
	m.onStop(nc.Close)

	if o.ignorePayload {
		o.receiver.Decode = func(*nats.Msg) (engine.Beat, error) { return engine.Beat{}, nil }
	}
	rcv, err := vitalsnats.Receive(nc, m.eng, o.receiver)
	if err != nil {
		return fmt.Errorf("NATS: %w", err)
	}
	m.onStop(rcv.Close)
	m.log.Info("listening to NATS", "subject", cmp.Or(o.receiver.Subject, o.receiver.Prefix+".beat.>"))
	return nil
}

func (m *monitor) connectNATS(o *natsOptions) (*nats.Conn, error) {
	options := []nats.Option{
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) { m.log.Warn("NATS", "error", err) }),
		// A monitor that can never hear again is better restarted than left blind.
		nats.ClosedHandler(func(nc *nats.Conn) {
			m.fail(fmt.Errorf("the NATS connection closed: %w", cmp.Or(nc.LastError(), nats.ErrConnectionClosed)))
		}),
	}
	if o.url != "" {
		nc, err := o.login.connect(o.url, m.eng.Config().Interval, options...)
		if err != nil {
			return nil, fmt.Errorf("--nats: %w", err)
		}
		m.log.Info("connected to NATS", "server", nc.ConnectedAddr())
		return nc, nil
	}
	srv, err := m.startBroker(o.listen)
	if err != nil {
		return nil, fmt.Errorf("--nats-listen: %w", err)
	}
	return new(natsLogin).connect("", m.eng.Config().Interval, append(options, nats.InProcessServer(srv), nats.Token(m.access.token))...)
}
