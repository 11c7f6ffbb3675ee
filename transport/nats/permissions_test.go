package vitalsnats_test

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/internal/testkit"
	"github.com/vitals/vitals/transport"
	vitalsnats "github.com/vitals/vitals/transport/nats"
	"github.com/vitals/vitals/transport/nats/natstest"
)

// only allows one subject, or none.
func only(subject string) *server.SubjectPermission {
	if subject == "" {
		return &server.SubjectPermission{Deny: []string{">"}}
	}
	return &server.SubjectPermission{Allow: []string{subject}}
}

func user(name, publish, subscribe string) *server.User {
	return &server.User{Username: name, Password: "pw", Permissions: &server.Permissions{Publish: only(publish), Subscribe: only(subscribe)}}
}

func as(name string) nats.Option { return nats.UserInfo(name, "pw") }

func TestAccountsAndTheNarrowestPermissions(t *testing.T) {
	srv := natstest.Start(t, func(o *server.Options) {
		ours, theirs := server.NewAccount("ours"), server.NewAccount("theirs")
		o.Accounts = []*server.Account{ours, theirs}
		o.Users = []*server.User{user("monitor", "", "vitals.beat.>"), user("w1", "vitals.beat.w1", ""), user("stranger", ">", "")}
		o.Users[0].Account, o.Users[1].Account, o.Users[2].Account = ours, ours, theirs
	})
	m, nc := listen(t, srv.Connect(as("monitor"), nats.NoEcho()), vitalsnats.Config{}), srv.Connect(as("w1"))
	publish(t, srv.Connect(as("stranger")), "vitals.beat.stranger", "")
	impostor, own := m.emitter(nc, "w2"), m.emitter(nc, "w1/job")
	m.clk.Advance(time.Minute)
	m.want("w1/job joined")
	testkit.ErrorIs(t, impostor.Status().Err, nats.ErrPermissionViolation, "vitals.beat.w2")
	testkit.Must(t, own.Status().Err)
	testkit.Must(t, m.nc.LastError())

	_, err := vitalsnats.Receive(nc, m.Engine, vitalsnats.Config{Name: "denied"})
	testkit.ErrorIs(t, err, nats.ErrPermissionViolation, "vitals.beat.>")
	m.want()
}

func TestAPermissionThatIsWithdrawnAndRestored(t *testing.T) {
	grant := func(subject string) natstest.Option {
		return func(o *server.Options) { o.Users = []*server.User{user("u", ">", subject)} }
	}
	srv := natstest.Start(t, grant(">"))
	nc := srv.Connect(as("u"))
	m := listen(t, nc, vitalsnats.Config{})
	publish(t, nc, "vitals.beat.a", "")
	m.want("a joined")

	srv.Reload(grant("other"))
	m.clk.Advance(time.Minute)
	m.want("nats blind")
	testkit.ErrorIs(t, m.rcv.Err(), nats.ErrPermissionViolation)

	srv.Reload(grant(">"))
	m.clk.Advance(12 * sec)
	publish(t, nc, "vitals.beat.b", "")
	m.want("nats sighted", "b joined")
	testkit.Must(t, m.rcv.Err())
}

func TestASubscriptionPastTheServersLimitFailsReceive(t *testing.T) {
	nc := natstest.Start(t, func(o *server.Options) { o.MaxSubs = 1 }).Connect()
	_, err := nc.SubscribeSync("other")
	testkit.Must(t, err)
	_, err = vitalsnats.Receive(nc, testkit.Engine(t, engine.Config{}), vitalsnats.Config{})
	testkit.ErrorIs(t, err, nats.ErrMaxSubscriptionsExceeded)
}

func TestAWithdrawalHiddenByAnotherErrorIsStillSeen(t *testing.T) {
	srv := natstest.Start(t, func(o *server.Options) { o.Users = []*server.User{user("u", "vitals.>", ">")} })
	nc := srv.Connect(as("u"))
	m := listen(t, nc, vitalsnats.Config{})
	publish(t, nc, "vitals.beat.a", "")
	publish(t, nc, "forbidden", "")
	m.want("a joined")

	srv.Reload(func(o *server.Options) { o.Users = []*server.User{user("u", "vitals.>", "other")} })
	publish(t, nc, "forbidden", "")
	m.clk.Advance(time.Minute)
	m.want("nats blind")
}

func TestADenialConcernsOnlyTheIDsOfItsToken(t *testing.T) {
	nc := natstest.Start(t, func(o *server.Options) { o.Users = []*server.User{user("w1", "vitals.beat.w1", "")} }).Connect(as("w1"))
	refused, _ := errors.AsType[transport.Refusals](newSender(t, nc).Send(t.Context(), workers(0, 3)))
	testkit.Equal(t, slices.Sorted(maps.Keys(refused)), []string{"w0", "w2"})
	testkit.ErrorIs(t, refused["w0"], nats.ErrPermissionViolation, "vitals.beat.w0")
}

func TestASubscriptionRefusedOnReconnectIsBlindnessAndIsTriedAgain(t *testing.T) {
	for _, mayPublish := range []string{">", ""} {
		srv := natstest.Start(t, func(o *server.Options) {
			o.MaxSubs, o.Users = 1, []*server.User{user("monitor", mayPublish, ">"), user("w", ">", "")}
		})
		nc, worker := srv.Connect(as("monitor")), srv.Connect(as("w"))
		m := listen(t, nc, vitalsnats.Config{})
		hosts, err := nc.SubscribeSync("hosts")
		testkit.Must(t, err)

		// The client subscribes again in a random order, so either one may be refused.
		seen := map[bool]bool{}
		for try := 0; len(seen) < 2; try++ {
			testkit.Equal(t, try < 500, true)
			srv.Cut(nc)
			srv.Heal(nc)
			before, _, _ := hosts.Pending()
			publish(t, worker, "hosts", "")
			testkit.Must(t, nc.Flush())
			after, _, _ := hosts.Pending()
			refused := after > before
			if seen[refused] {
				continue
			}
			seen[refused] = true
			m.clk.Advance(30 * sec)
			testkit.Equal(t, m.Sight()[1].Blind, refused)
			if refused {
				testkit.ErrorIs(t, m.rcv.Err(), nats.ErrMaxSubscriptionsExceeded)
				testkit.Must(t, hosts.Unsubscribe())
				m.clk.Advance(15 * sec)
				hosts, err = nc.SubscribeSync("hosts")
				testkit.Must(t, err)
			}
			heard := m.Stats().Beats
			publish(t, worker, "vitals.beat.a", "")
			m.Sweep()
			testkit.Equal(t, fmt.Sprint(m.Stats().Beats-heard, m.Sight()[1].Blind), "1 false")
		}
	}
}
