package ads

import (
	"context"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"mamparo.dev/mamparo/internal/xds"
	"mamparo.dev/mamparo/internal/xds/simproxy"
)

const patience, tick = time.Minute, 10 * time.Millisecond

// served is a Server on a loopback port.
type served struct {
	*Server

	t       *testing.T
	grpc    *grpc.Server
	address string
}

func serve(t *testing.T, options Options, transport ...grpc.ServerOption) *served {
	t.Parallel()
	if options.Identify == nil {
		options.Identify = IdentifyInsecure
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	s := &served{Server: NewServer(options), t: t, grpc: grpc.NewServer(append(GRPCOptions(), transport...)...), address: listener.Addr().String()}
	s.Register(s.grpc)
	go func() { _ = s.grpc.Serve(listener) }()
	t.Cleanup(s.grpc.Stop)
	t.Cleanup(s.Close)
	return s
}

func (s *served) dial(options ...grpc.DialOption) *grpc.ClientConn {
	conn, err := simproxy.Dial(s.address, options...)
	require.NoError(s.t, err)
	s.t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// run connects a proxy. The channel says why its stream ended.
func (s *served) run(options simproxy.Options) (*simproxy.Proxy, <-chan error) {
	proxy, conn, ended := simproxy.New(options), s.dial(), make(chan error, 1)
	go func() { ended <- proxy.Run(s.t.Context(), conn) }()
	return proxy, ended
}

// open returns the stream of go-control-plane's own client, after these requests.
func (s *served) open(requests ...*request) discoveryv3.AggregatedDiscoveryService_DeltaAggregatedResourcesClient {
	conn := s.dial(grpc.WithStaticStreamWindowSize(1 << 16))
	stream, err := discoveryv3.NewAggregatedDiscoveryServiceClient(conn).DeltaAggregatedResources(s.t.Context())
	require.NoError(s.t, err)
	for _, r := range requests {
		r.Node = node("raw", "").Proto()
		require.NoError(s.t, stream.Send(r))
	}
	return stream
}

func (s *served) waitForProxies(count int) {
	require.Eventually(s.t, func() bool { return len(s.Proxies()) == count }, patience, tick)
}

func TestNothingIsServedBeforeTheFirstPublish(t *testing.T) {
	identified := make(chan struct{})
	s := serve(t, Options{Identify: func(ctx context.Context, n *corev3.Node) (Identity, error) {
		close(identified)
		return IdentifyInsecure(ctx, n)
	}})
	stream := s.open(subscribe(xds.KindCluster))
	<-identified
	s.Publish(fleet(t, 100, spec{}))

	first, err := stream.Recv()
	require.NoError(t, err)
	assert.Equal(t, xds.KindCluster.TypeURL(), first.GetTypeUrl())
	assert.Len(t, first.GetResources(), 101)
}

func TestIdentityComesFromIdentifyAndEndsWithIt(t *testing.T) {
	s := serve(t, Options{Identify: func(_ context.Context, n *corev3.Node) (Identity, error) {
		switch n.GetId() {
		case "app.unknown":
			return Identity{}, assert.AnError
		case "app.busy":
			return Identity{}, status.Error(codes.Unavailable, "later")
		}
		return Identity{Expires: time.Now().Add(100 * time.Millisecond)}, nil
	}})
	s.Publish(xds.Update{})
	for namespace, want := range map[string]error{
		"unknown": status.Error(codes.Unauthenticated, assert.AnError.Error()),
		"busy":    status.Error(codes.Unavailable, "later"),
		"shop":    errExpired,
	} {
		_, ended := s.run(simproxy.Options{Node: node(namespace, "")})
		assert.ErrorIs(t, <-ended, want)
	}
	s.waitForProxies(0)
}

func TestOnePodGetsFewStreams(t *testing.T) {
	s := serve(t, Options{Identify: func(context.Context, *corev3.Node) (Identity, error) { return Identity{Pod: "app"}, nil }})
	s.Publish(xds.Update{})
	for range maxStreamsPerPod {
		s.run(inShop)
	}
	s.waitForProxies(maxStreamsPerPod)
	_, ended := s.run(inShop)
	assert.Equal(t, codes.ResourceExhausted, status.Code(<-ended))
}

func TestASilentClientIsCutOff(t *testing.T) {
	s := serve(t, Options{ReplyTimeout: 200 * time.Millisecond})
	s.Publish(xds.Update{})
	_, err := s.open().Recv()
	assert.ErrorIs(t, err, errSilent, "it never asks")

	stream := s.open(subscribe(xds.KindCluster))
	for err = nil; err == nil; {
		_, err = stream.Recv()
	}
	assert.ErrorIs(t, err, errSilent, "it never answers")
}

func TestAClientThatAnswersWithoutReadingIsCutOff(t *testing.T) {
	s := serve(t, Options{ReplyTimeout: time.Second})
	s.Publish(update(t, "shop/a", 10_000, spec{}))
	stream := s.open(subscribe(xds.KindEndpoints))
	s.waitForProxies(1)
	go func() {
		var err error
		for nonce := uint64(0); err == nil; nonce++ {
			// Each request asks for the endpoints again, and guesses the nonce of a response it has not read.
			r := subscribe(xds.KindEndpoints, "shop/a/80")
			r.ResponseNonce = formatNonce(nonce % 8)
			err = stream.Send(r)
			time.Sleep(tick)
		}
	}()
	s.waitForProxies(0)
}

func TestCloseEndsStreamsSoThatGracefulStopReturns(t *testing.T) {
	s := serve(t, Options{})
	s.Publish(fleet(t, 2, spec{}))
	proxy, ended := s.run(inShop)
	require.Eventually(t, proxy.Ready, patience, tick)
	s.Close()
	assert.ErrorIs(t, <-ended, errClosed)
	_, ended = s.run(inShop)
	assert.ErrorIs(t, <-ended, errClosed)
	s.grpc.GracefulStop()
}

func TestEndpointChurnGoesOutInRoundsAndAnEditAtOnce(t *testing.T) {
	s := serve(t, Options{})
	s.Publish(update(t, "shop/a", 0, spec{}))
	var rounds atomic.Int64
	proxy, _ := s.run(simproxy.Options{Node: node("shop", ""), Observe: func(r *simproxy.Response) {
		if r.Kind == xds.KindEndpoints {
			rounds.Add(1)
		}
	}})
	require.Eventually(t, proxy.Ready, patience, tick)

	start := time.Now()
	for endpoints := range 200 {
		s.Publish(update(t, "shop/a", endpoints, spec{}))
		time.Sleep(time.Millisecond)
	}
	last := update(t, "shop/a", 199, spec{})[key("shop/a")].Endpoints[0]
	require.Eventually(t, func() bool { return proxy.Get(xds.KindEndpoints, last.Name).Version == last.Version() }, patience, tick)
	assert.LessOrEqual(t, float64(rounds.Load()), 2+endpointRoundBurst+time.Since(start).Seconds()*endpointRoundsPerSecond)

	s.pacer.rounds.SetBurst(0) // No round will ever be due.
	s.Publish(update(t, "shop/a", 1, spec{timeout: 2}))
	require.Eventually(t, func() bool { return acknowledged(s.Server, "shop/a") == 1 }, patience, tick)
}

func TestAProxyWhoseStreamBreaksDuringItsStartStillStarts(t *testing.T) {
	s := serve(t, Options{})
	s.Publish(update(t, "shop/a", 3, spec{fallback: true}))
	proxy := connect(t, s.Server, inShop)
	// exchange has the server read so many requests, and the proxy the first response to them.
	exchange := func(requests int) {
		for range requests {
			proxy.serverReads()
		}
		proxy.serverWrites()
		proxy.proxyReads()
	}
	exchange(1)
	exchange(1)
	s.Publish(update(t, "shop/a", 3, spec{fallback: true, connect: 2}))
	exchange(2)
	require.Contains(t, proxy.transcript()[2], "cluster shop/a/80", "it is warming, and the proxy has not had the guard")

	conn := s.dial()
	go func() { _ = proxy.Run(t.Context(), conn) }()
	require.Eventually(t, proxy.Ready, patience, tick)
}

func TestClientsComeAndGoDuringEditsWhileOneStopsReading(t *testing.T) {
	const clients, services, reconnects = 199, 10, 3
	s := serve(t, Options{ClusterGrace: 200 * time.Millisecond})
	s.Publish(fleet(t, services, spec{}))
	s.Publish(update(t, "big/big", 10_000, spec{}))
	s.open(subscribe(xds.KindEndpoints, "big/big/80"), subscribe(xds.KindCluster), subscribe(xds.KindListener))

	var restless, running sync.WaitGroup
	lifetime, stop := context.WithCancel(t.Context())
	defer running.Wait()
	defer stop()
	decoder, proxies := &simproxy.Decoder{}, make([]*simproxy.Proxy, clients)
	for i := range proxies {
		var left int
		var leave context.CancelFunc
		proxies[i] = simproxy.New(simproxy.Options{Node: node("shop", "./*"), Decoder: decoder, Observe: func(*simproxy.Response) {
			if left--; left == 0 {
				leave()
			}
		}})
		conn := s.dial()
		restless.Add(1)
		running.Go(func() {
			for round := range reconnects {
				var ctx context.Context
				ctx, leave = context.WithCancel(lifetime)
				left = 1 + (i+round)%7
				assert.Equal(t, codes.Canceled, status.Code(proxies[i].Run(ctx, conn)))
			}
			left = 0
			restless.Done()
			_ = proxies[i].Run(lifetime, conn)
		})
	}
	var calm atomic.Bool
	running.Go(func() { restless.Wait(); calm.Store(true) })
	for edit := 0; !calm.Load(); edit++ {
		name := fmt.Sprint("shop/s", edit%services)
		if s.Publish(update(t, name, edit%3, spec{timeout: edit, connect: edit % 4, fallback: edit%3 == 0})); edit%7 == 0 {
			s.Publish(update(t, name, 0))
		}
		s.Delivery(key(name))
		sweepNow(s.Server)
		time.Sleep(tick)
	}

	s.Publish(fleet(t, services, spec{}))
	fresh := newServer(t, fleet(t, services, spec{}))
	want := synced(t, fresh, inShop).Versions()
	for _, proxy := range proxies {
		require.EventuallyWithT(t, func(t *assert.CollectT) { assert.Equal(t, want, proxy.Versions()) }, patience, tick)
	}
	require.Eventually(t, func() bool { return acknowledged(s.Server, "shop/s0") == clients }, patience, tick)
	stop()
	require.Eventually(t, func() bool { return len(s.Proxies()) <= 1 }, patience, tick)
}
