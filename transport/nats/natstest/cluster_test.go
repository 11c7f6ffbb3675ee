package natstest_test

import (
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"go.uber.org/goleak"

	"github.com/vitals/vitals/internal/testkit"
	"github.com/vitals/vitals/transport/nats/natstest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestClusterRoutesAcrossARestart(t *testing.T) {
	t.Parallel()
	cluster := natstest.StartCluster(t, 3)
	_, err := cluster[0].Connect().Subscribe("ping", func(msg *nats.Msg) { _ = msg.Respond(nil) })
	testkit.Must(t, err)
	answered := func(nc *nats.Conn) func() bool {
		return func() bool {
			_, err := nc.Request("ping", nil, testkit.Patience/30)
			return err == nil
		}
	}
	testkit.Eventually(t, "another server's client is answered", answered(cluster[2].Connect()))

	roaming, url := cluster.Connect(nats.DontRandomize()), cluster[0].URL()
	cluster[0].Stop()
	testkit.Eventually(t, "the client moves", func() bool { return roaming.IsConnected() && roaming.ConnectedUrl() != url })
	cluster[0].Restart()
	testkit.Equal(t, cluster[0].URL(), url)
	_, err = cluster[0].Connect().Subscribe("back", func(msg *nats.Msg) { _ = msg.Respond(nil) })
	testkit.Must(t, err)
	testkit.Eventually(t, "the restarted server has rejoined", func() bool {
		_, err := roaming.Request("back", nil, testkit.Patience/30)
		return err == nil
	})
}

func TestJetStreamClusterTakesAReplicatedBucketAtOnce(t *testing.T) {
	t.Parallel()
	js, err := jetstream.New(natstest.StartCluster(t, 3, natstest.JetStream).Connect(), jetstream.WithDefaultTimeout(testkit.Patience))
	testkit.Must(t, err)
	kv, err := js.CreateKeyValue(t.Context(), jetstream.KeyValueConfig{Bucket: "b", Replicas: 3})
	testkit.Must(t, err)
	status, err := kv.Status(t.Context())
	testkit.Must(t, err)
	testkit.Equal(t, len(status.(*jetstream.KeyValueBucketStatus).StreamInfo().Cluster.Replicas), 2)
}

func TestClusterOfOne(t *testing.T) {
	t.Parallel()
	testkit.Must(t, natstest.StartCluster(t, 1).Connect().Flush())
}
