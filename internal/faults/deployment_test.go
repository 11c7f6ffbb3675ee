//go:build unix

package faults

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/internal/testkit"
)

// A deployment is a three-node NATS cluster and two replicas of vitals serve.
type deployment struct {
	t        *testing.T
	binary   string
	addrs    []string // of the brokers, for clients
	brokers  []*process
	monitors []*monitor
	js       jetstream.JetStream
}

// A monitor reaches each broker through a proxy of its own.
type monitor struct {
	*process
	links []*testkit.Proxy
}

func deploy(t *testing.T, interval time.Duration) *deployment {
	dir := t.TempDir()
	d := &deployment{t: t, binary: filepath.Join(dir, "vitals")}
	if out, err := exec.Command("go", "build", "-o", d.binary, "../../cmd/vitals").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}

	self, err := os.Executable()
	testkit.Must(t, err)
	addrs := freeAddrs(t, 6)
	d.addrs = addrs[:3]
	for i, addr := range d.addrs {
		name := filepath.Join(dir, fmt.Sprint("n", i))
		// Were the brokers advertised, a monitor would find its way round a cut.
		conf := fmt.Sprintf(`server_name: n%d, listen: %q, jetstream: {store_dir: %q}
			cluster: {name: faults, listen: %q, no_advertise: true, routes: ["nats://%s"]}`,
			i, addr, name, addrs[3+i], strings.Join(addrs[3:], `", "nats://`))
		testkit.Must(t, os.WriteFile(name+".conf", []byte(conf), 0o600))
		d.brokers = append(d.brokers, launch(t, []string{brokerVariable + "=" + name + ".conf"}, self))
	}
	d.js, err = jetstream.New(d.connect(d.addrs...))
	testkit.Must(t, err)
	testkit.Eventually(t, "the cluster has formed", func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), 250*time.Millisecond)
		defer cancel()
		_, err := d.js.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: "vitals", Replicas: 3})
		return err == nil
	})

	for i := range 2 {
		m := &monitor{}
		var urls []string
		for _, addr := range d.addrs {
			link := testkit.NewProxy(t, addr)
			m.links, urls = append(m.links, link), append(urls, link.Addr())
		}
		m.process = launch(t, nil, d.binary, "serve", "--http=127.0.0.1:0", "--nats="+strings.Join(urls, ","),
			"--nats-store", "--nats-events", fmt.Sprint("--replica=m", i), fmt.Sprint("--heartbeat-interval=", interval))
		t.Cleanup(func() {
			if t.Failed() {
				t.Logf("m%d:\n%s", i, regexp.MustCompile(`(?m)^.* msg=(joined|snapshot|timeout) .*\n`).ReplaceAllString(m.log.String(), ""))
			}
		})
		testkit.Eventually(t, "the monitor is ready", func() bool { return m.last(`msg=(ready)`) != "" })
		d.monitors = append(d.monitors, m)
	}
	return d
}

// connect returns a connection to the first of addrs that answers.
func (d *deployment) connect(addrs ...string) *nats.Conn {
	d.t.Helper()
	nc, err := nats.Connect(strings.Join(addrs, ","), nats.DontRandomize(), nats.RetryOnFailedConnect(true),
		nats.MaxReconnects(-1), nats.ReconnectWait(50*time.Millisecond))
	testkit.Must(d.t, err)
	d.t.Cleanup(nc.Close)
	return nc
}

// last returns the group of the last match of pattern in the monitor's log.
func (m *monitor) last(pattern string) string {
	matches := regexp.MustCompile(pattern).FindAllStringSubmatch(m.log.String(), -1)
	if matches == nil {
		return ""
	}
	return matches[len(matches)-1][1]
}

// leader returns the holder of the lease, or nil if the bucket does not answer.
func (d *deployment) leader() *monitor {
	ctx, cancel := context.WithTimeout(d.t.Context(), time.Second)
	defer cancel()
	time.Sleep(20 * time.Millisecond) // it is polled
	msg, err := d.js.Conn().RequestWithContext(ctx, "$JS.API.DIRECT.GET.KV_vitals.$KV.vitals.lease", nil)
	var lease struct{ Holder string }
	if err != nil || json.Unmarshal(msg.Data, &lease) != nil {
		return nil
	}
	return map[string]*monitor{"m0": d.monitors[0], "m1": d.monitors[1]}[lease.Holder]
}

// storeLeader waits until every copy of the bucket is current, and returns the
// broker that leads it.
func (d *deployment) storeLeader() (broker *process) {
	testkit.Eventually(d.t, "the bucket is whole", func() bool {
		ctx, cancel := context.WithTimeout(d.t.Context(), time.Second)
		defer cancel()
		time.Sleep(20 * time.Millisecond)
		stream, err := d.js.Stream(ctx, "KV_vitals")
		if err != nil {
			return false
		}
		c := stream.CachedInfo().Cluster
		i := slices.Index([]string{"n0", "n1", "n2"}, c.Leader)
		if i >= 0 && !slices.ContainsFunc(c.Replicas, func(p *jetstream.PeerInfo) bool { return !p.Current }) {
			broker = d.brokers[i]
		}
		return broker != nil
	})
	return broker
}

// table returns what vitals status says of a monitor.
func (d *deployment) table(m *monitor) []engine.Stream {
	cmd := exec.Command(d.binary, "status", "--json", "--server", m.last(`msg="serving HTTP" url=(\S+)`))
	cmd.Env = []string{}
	out, err := cmd.Output()
	testkit.Must(d.t, err)
	var status struct{ Streams []engine.Stream }
	testkit.Must(d.t, json.Unmarshal(out, &status))
	return status.Streams
}
