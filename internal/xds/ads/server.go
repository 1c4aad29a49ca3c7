// Package ads serves rendered config to sidecars over delta ADS, and keeps count of what they
// have acknowledged. docs/delivery.md gives the rules of order and the limits.
//
// Every resource name has a slot, shared by all streams, that holds its encoded bytes. A stream
// keeps four bytes for each slot, saying what its proxy has, and a few bits for each Service,
// saying where to look next. Whatever happened in between, a stream sends the difference between
// those and what is published now, so updates fold and no queue can grow.
package ads

import (
	"cmp"
	"context"
	"sync"
	"time"

	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"

	"github.com/go-logr/logr"
	"google.golang.org/grpc"
	"google.golang.org/grpc/keepalive"

	"mamparo.dev/mamparo/internal/xds"
)

const (
	defaultReplyTimeout = time.Minute
	defaultClusterGrace = 5 * time.Minute
	// maxRequestBytes has room for a proxy that reconnects holding 100,000 resources of one kind.
	maxRequestBytes = 8 << 20
	// maxStreamsPerConnection leaves room for other services on the same port. Envoy opens one.
	maxStreamsPerConnection = 16
)

// Options configures a Server.
type Options struct {
	// Identify says who is on a new stream. It is required.
	Identify IdentifyFunc
	Log      logr.Logger
	// ReplyTimeout ends a stream whose proxy takes longer to send its first request, to read a
	// response or to answer one. The default is a minute: Envoy answers for a cluster only once
	// it is warm, which may take a DNS timeout.
	ReplyTimeout time.Duration
	// ClusterGrace is how long a proxy keeps a cluster that its routes have left, for the
	// retries of calls in flight. The default is five minutes.
	ClusterGrace time.Duration
}

// Server is a delta ADS server and a prometheus.Collector. Its methods may be called at once.
type Server struct {
	discoveryv3.UnimplementedAggregatedDiscoveryServiceServer

	options Options
	metrics *metrics
	changed chan struct{}
	turns   turns
	// published is closed by the first Publish.
	published chan struct{}
	lifetime  context.Context
	end       context.CancelFunc

	// mu guards all below. A stream reads them, and changes its own state, under the read lock
	// and its own mutex. So whoever holds the write lock may change any stream.
	mu      sync.RWMutex
	store   *store
	streams streamIndex
	pacer   endpointPacer
	sweeper *time.Timer
}

// NewServer returns a Server that holds its streams until the first Publish.
func NewServer(options Options) *Server {
	options.ReplyTimeout = cmp.Or(options.ReplyTimeout, defaultReplyTimeout)
	options.ClusterGrace = cmp.Or(options.ClusterGrace, defaultClusterGrace)
	s := &Server{
		options:   options,
		metrics:   newMetrics(),
		changed:   make(chan struct{}, 1),
		turns:     newTurns(),
		published: make(chan struct{}),
		store:     newStore(xds.Shared()),
		streams:   newStreamIndex(),
		pacer:     newEndpointPacer(),
	}
	s.lifetime, s.end = context.WithCancel(context.Background())
	return s
}

// GRPCOptions are what the gRPC server must be made with. Other services work under them too.
func GRPCOptions() []grpc.ServerOption {
	return []grpc.ServerOption{
		grpc.ForceServerCodecV2(newCodec()),
		grpc.MaxRecvMsgSize(maxRequestBytes),
		grpc.MaxConcurrentStreams(maxStreamsPerConnection),
		// Connections are many and mostly idle, so the default 32 KiB would be most of their memory.
		grpc.ReadBufferSize(1 << 10),
		// A fixed window spares the ping that gRPC otherwise sends after each request to size it.
		// The least one keeps the requests of proxies that all reconnect at once out of our memory.
		grpc.StaticStreamWindowSize(64 << 10),
		grpc.StaticConnWindowSize(64 << 10),
		grpc.KeepaliveParams(keepalive.ServerParameters{MaxConnectionIdle: time.Minute, Time: time.Minute, Timeout: 20 * time.Second}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 5 * time.Second, PermitWithoutStream: true}),
	}
}

// Register adds the service to a gRPC server made with GRPCOptions.
func (s *Server) Register(registrar grpc.ServiceRegistrar) {
	discoveryv3.RegisterAggregatedDiscoveryServiceServer(registrar, s)
}

// Close ends every stream and refuses new ones. Proxies keep their config and reconnect elsewhere.
// Streams never end by themselves, so call it before the gRPC server's GracefulStop.
func (s *Server) Close() {
	s.end()
}

// after runs work under the write lock when the delay has passed, unless the server has closed.
func (s *Server) after(delay time.Duration, work func()) *time.Timer {
	return time.AfterFunc(delay, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.lifetime.Err() == nil {
			work()
		}
	})
}

// signal leaves a token in a channel that has room for one.
func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
