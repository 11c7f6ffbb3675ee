package vitalsgrpc

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/reflection"
	reflectionpb "google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/descriptorpb"

	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/internal/testkit"
	"github.com/vitals/vitals/transport"
	"github.com/vitals/vitals/transport/wire"
	"github.com/vitals/vitals/transport/wire/vitalspb"
)

func TestAnOldCallEndingAfterItsReplacementChangesNothing(t *testing.T) {
	for how, end := range map[string]func(rawCall){
		"cancelled": func(c rawCall) { c.cancel() },
		"closed":    func(c rawCall) { _ = c.CloseSend() },
		"silent":    func(rawCall) {},
	} {
		t.Run(how, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				m := newMonitor(t, engine.Config{}, Config{})
				sub := m.eng.Subscribe()
				beat := func(c rawCall, seq uint64) {
					_, err := c.exchange(&vitalspb.Beat{Id: "a", Incarnation: 7, Seq: seq})
					testkit.Must(t, err)
				}
				old := m.rawCall()
				beat(old, 1)
				replacement := m.rawCall()
				beat(replacement, 2)
				end(old)
				for seq := range uint64(10) {
					settle(5 * time.Second)
					beat(replacement, 3+seq)
				}
				testkit.Equal(t, m.calls(), [2]int{1, 2})
				testkit.Equal(t, testkit.Brief(sub.Drain()), []string{"a joined"})
			})
		})
	}
}

func TestACallMayBeAsSilentAsItsSlowestStream(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMonitor(t, engine.Config{}, Config{})
		call := m.rawCall()
		_, err := call.exchange(&vitalspb.Beat{Id: "a", IntervalMs: 60_000})
		testkit.Must(t, err)
		settle(179 * time.Second)
		testkit.Equal(t, m.calls(), [2]int{1, 1})
		settle(time.Second)
		_, err = call.exchange()
		testkit.Equal(t, status.Code(err), codes.Unavailable)
	})
}

func TestAnAckAnswersEachBeatInItsPlace(t *testing.T) {
	m := newMonitor(t, engine.Config{MaxStreams: 60}, Config{Authorize: func(_ context.Context, id string) error {
		if strings.HasSuffix(id, "7") {
			return errors.New("unlucky \xff")
		}
		return nil
	}})
	var beats []*vitalspb.Beat
	var want []string
	for i, taken := 0, 0; i < 100; i++ {
		b, answer := &vitalspb.Beat{Id: fmt.Sprint(i)}, "STATE_ALIVE"
		switch {
		case i%10 == 7 && i > 40:
			answer = "forbidden"
		case i%10 == 7:
			b.Id, answer = "", "bad_id"
		case i == 33:
			b.IntervalMs, answer = 1<<63, "too_large"
		case taken == 60:
			answer = "table_full"
		case i%2 == 0:
			b.StalledMs, answer = 60_000, "STATE_STUCK"
			fallthrough
		default:
			taken++
		}
		beats, want = append(beats, b), append(want, answer)
	}

	call := m.rawCall()
	ack, err := call.exchange(beats...)
	testkit.Must(t, err)
	var got []string
	for _, state := range ack.GetStates() {
		got = append(got, state.String())
	}
	for _, r := range ack.GetRefusals() {
		testkit.Equal(t, got[r.GetIndex()], "STATE_UNSPECIFIED")
		got[r.GetIndex()] = r.GetReason()
	}
	testkit.Equal(t, got, want)
	testkit.Equal(t, ack.GetTimeoutMs(), 15_000)
	testkit.Equal(t, m.eng.Stats().Refused["forbidden"], 6)

	testkit.Must(t, call.CloseSend())
	testkit.ErrorIs(t, call.RecvMsg(ack), io.EOF)
}

func TestAuthorizeDecidesForEachID(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMonitor(t, engine.Config{}, Config{Authorize: func(ctx context.Context, id string) error {
			if team := metadata.ValueFromIncomingContext(ctx, "team")[0]; !strings.HasPrefix(id, team+"/") {
				return fmt.Errorf("not of team %s", team)
			}
			return nil
		}})
		snd := newSender(t, m.connect(grpc.WithStreamInterceptor(
			func(ctx context.Context, desc *grpc.StreamDesc, cc *grpc.ClientConn, method string, next grpc.Streamer, opts ...grpc.CallOption) (grpc.ClientStream, error) {
				return next(metadata.AppendToOutgoingContext(ctx, "team", "red"), desc, cc, method, opts...)
			})))
		group, err := transport.NewGroup(snd, transport.GroupConfig{})
		testkit.Must(t, err)
		ours, err := group.NewEmitter(transport.EmitterConfig{ID: "red/1"})
		testkit.Must(t, err)
		theirs, err := group.NewEmitter(transport.EmitterConfig{ID: "blue/1"})
		testkit.Must(t, err)
		settle(5 * time.Second) // they have now shared a batch

		testkit.Equal(t, ours.Status(), transport.Status{Verdict: engine.Alive})
		testkit.ErrorIs(t, theirs.Status().Err, engine.ErrForbidden, `"blue/1": not of team red`)
		testkit.ErrorIs(t, theirs.Close(), engine.ErrForbidden)
		testkit.Must(t, group.Close())
		testkit.Equal(t, len(m.eng.Streams()), 1)

		// With no metadata the hook panics, which is a refusal and no more.
		testkit.ErrorIs(t, newSender(t, m.connect()).Send(t.Context(), []engine.Beat{{ID: "red/1"}}), engine.ErrForbidden, "panicked")
	})
}

func TestUnreadableMessagesAreCounted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMonitor(t, engine.Config{}, Config{})
		for _, size := range []int{wire.MaxMessage, 4 << 20} { // our limit, and gRPC's
			_, err := m.rawCall().exchange(&vitalspb.Beat{Id: "a", Error: strings.Repeat("a", size)})
			testkit.Equal(t, status.Code(err), codes.ResourceExhausted)
		}
		for data, want := range map[string]codes.Code{
			"\x12\x03\x0a":                  codes.Internal, // cut short
			"\x12\x02\x0a\x05":              codes.Internal, // an id that runs past its beat
			"\x12\x06\x0a\x01a\x32\x01\xff": codes.OK,       // half a character in the activity
		} {
			call := m.rawCall()
			testkit.Must(t, call.SendMsg(message([]byte(data))))
			testkit.Equal(t, status.Code(call.RecvMsg(new(vitalspb.Ack))), want)
		}
		settle(0)
		testkit.Equal(t, m.eng.Stats().Refused["too_large"], 2)
		testkit.Equal(t, m.eng.Stats().Refused["malformed"], 2)
		testkit.Equal(t, m.eng.Streams()[0].Activity, "\uFFFD")
	})
}

func TestGracefulStopFinishes(t *testing.T) {
	for _, foreign := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			m := newMonitor(t, engine.Config{}, Config{})
			newEmitter(t, newSender(t, m.connect()), transport.EmitterConfig{ID: "a"})
			m.watch(wire.WatchRequest{})
			settle(time.Minute)
			began := time.Now()
			if foreign { // this package's own clients leave without being told
				_, err := m.rawCall().exchange()
				testkit.Must(t, err)
				m.svc.Close()
			}
			m.srv.GracefulStop()
			if took := time.Since(began); took > time.Second { // gRPC lingers on a closing connection
				t.Errorf("it took %v", took)
			}
		})
	}
}

func TestCloseLeavesTheHostsServerRunning(t *testing.T) {
	eng := testkit.Engine(t, engine.Config{})
	svc, addr := serveTCP(t, eng, func(srv *grpc.Server) { grpc_health_v1.RegisterHealthServer(srv, health.NewServer()) })
	svc.Close()
	conn := connect(t, addr)
	testkit.ErrorIs(t, newSender(t, conn).Send(t.Context(), []engine.Beat{{ID: "a"}}), transport.ErrDisconnected, "shutting down")
	_, err := grpc_health_v1.NewHealthClient(conn).Check(t.Context(), nil)
	testkit.Must(t, err)
}

func TestAClosedEngineAcknowledgesNothing(t *testing.T) {
	m := newMonitor(t, engine.Config{}, Config{})
	m.eng.Close()
	testkit.ErrorIs(t, newSender(t, m.connect()).Send(t.Context(), []engine.Beat{{ID: "a"}}), transport.ErrDisconnected, "shutting down")
}

func TestBadSettingsAreRefused(t *testing.T) {
	eng := testkit.Engine(t, engine.Config{})
	for word, cfg := range map[string]Config{"MaxWatchers -1": {MaxWatchers: -1}, "Interval -1s": {Interval: -time.Second}, "name": {Name: "\n"}} {
		_, err := Register(grpc.NewServer(), eng, cfg)
		testkit.ErrorIs(t, err, engine.ErrConfig, word)
	}
}

func TestAServiceHasItsOwnTiming(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMonitor(t, engine.Config{}, Config{Interval: time.Second, Timeout: 4 * time.Second, StuckBeats: 5})
		call := m.rawCall()
		for i := range 6 {
			ack, err := call.exchange(&vitalspb.Beat{Id: "a", ProgressCounter: 7})
			testkit.Must(t, err)
			testkit.Equal(t, ack.GetTimeoutMs(), 4000)
			testkit.Equal(t, ack.GetStates()[0] == vitalspb.State_STATE_STUCK, i == 5)
			settle(time.Second)
		}
		settle(4 * time.Second)
		testkit.Equal(t, m.eng.Streams()[0].State, engine.Dead)
		testkit.Equal(t, m.calls(), [2]int{0, 1})
	})
}

// A faultyStream is a host's wrapper with a bug in one of its methods.
type faultyStream struct {
	grpc.ServerStream
	method string
}

func (s faultyStream) RecvMsg(m any) error { return s.call("RecvMsg", s.ServerStream.RecvMsg, m) }
func (s faultyStream) SendMsg(m any) error { return s.call("SendMsg", s.ServerStream.SendMsg, m) }

func (s faultyStream) call(method string, f func(any) error, m any) error {
	if method == s.method {
		panic("a bug in " + method)
	}
	return f(m)
}

func TestAPanicInTheHostsStreamWrapperEndsOnlyItsCall(t *testing.T) {
	for _, method := range []string{"RecvMsg", "SendMsg"} {
		synctest.Test(t, func(t *testing.T) {
			log := new(testkit.Buffer)
			m := newMonitor(t, engine.Config{Logger: slog.New(slog.NewTextHandler(log, nil))}, Config{},
				grpc.StreamInterceptor(func(srv any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
					return handler(srv, faultyStream{stream, method})
				}))
			for _, goodbye := range []bool{false, true} {
				_, err := m.rawCall().exchange(&vitalspb.Beat{Id: "a", Goodbye: goodbye})
				testkit.Equal(t, status.Code(err), codes.Internal)
			}
			for _, err := range Watch(t.Context(), m.connect(), wire.WatchRequest{}) {
				testkit.Equal(t, status.Code(err), codes.Internal)
				break
			}
			settle(time.Second)
			testkit.Contains(t, log.String(), "a bug in "+method, "faultyStream")
		})
	}
}

func TestReflectionDescribesTheService(t *testing.T) {
	_, addr := serveTCP(t, testkit.Engine(t, engine.Config{}), func(srv *grpc.Server) { reflection.Register(srv) })
	call, err := reflectionpb.NewServerReflectionClient(connect(t, addr)).ServerReflectionInfo(t.Context())
	testkit.Must(t, err)
	testkit.Must(t, call.Send(&reflectionpb.ServerReflectionRequest{
		MessageRequest: &reflectionpb.ServerReflectionRequest_FileContainingSymbol{FileContainingSymbol: serviceName},
	}))
	answer, err := call.Recv()
	testkit.Must(t, err)
	var file descriptorpb.FileDescriptorProto
	testkit.Must(t, proto.Unmarshal(answer.GetFileDescriptorResponse().GetFileDescriptorProto()[0], &file))
	testkit.Equal[any](t, file.GetName(), serviceDesc.Metadata)
	testkit.Equal(t, len(file.GetService()[0].GetMethod()), len(serviceDesc.Streams))
}
