package controlplane

import (
	"context"
	"fmt"
	"net/netip"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"mamparo.dev/mamparo/internal/sidecar/bootstrap"
	"mamparo.dev/mamparo/internal/xds"
	"mamparo.dev/mamparo/internal/xds/simproxy"
)

// fleet is many simulated sidecars, spread over the namespaces, each with its own connection.
type fleet struct {
	t        testing.TB
	sidecars []*sidecar
	awaited  atomic.Pointer[await]
	stop     func()
	// healthy ends with the first stream that ends unasked.
	healthy context.Context
	fail    context.CancelCauseFunc
	// mayBeTurnedAway has a sidecar that is refused for load ask again.
	mayBeTurnedAway bool
}

type sidecar struct {
	*simproxy.Proxy

	namespace        string
	dialOptions      []grpc.DialOption
	responses, bytes atomic.Int64
	resources        atomic.Int64
	// awaited counts the resources of the edit under way.
	awaited atomic.Int64
	// arrived is the last await that the sidecar has met.
	arrived *await
}

// await is a wait until so many sidecars have each had a response that passes a test.
type await struct {
	test      func(*sidecar, *simproxy.Response) bool
	remaining atomic.Int64
	last      chan time.Time
}

// newFleet has sidecars of ours.
func newFleet(t testing.TB, s size, calls string) *fleet {
	return fleetOf(t, s, func(i int, namespace string) simproxy.Options {
		return simproxy.Options{Node: bootstrap.Node{ID: fmt.Sprintf("app-%d.%s", i, namespace), Namespace: namespace, ServiceAccount: s.account(i), Calls: calls}}
	})
}

func fleetOf(t testing.TB, s size, describe func(i int, namespace string) simproxy.Options) *fleet {
	f := &fleet{t: t, stop: func() {}}
	f.healthy, f.fail = context.WithCancelCause(context.Background())
	decoder := &simproxy.Decoder{SkipRoutes: true}
	for i := range s.sidecars {
		c := &sidecar{namespace: namespaceName(i % s.namespaces())}
		options := describe(i, c.namespace)
		options.Decoder, options.Observe = decoder, func(r *simproxy.Response) { f.observe(c, r) }
		c.Proxy = simproxy.New(options)
		f.sidecars = append(f.sidecars, c)
	}
	t.Cleanup(func() {
		f.stop()
		assert.NoError(t, context.Cause(f.healthy))
	})
	return f
}

func isSynced(c *sidecar, _ *simproxy.Response) bool { return c.Ready() }

func ofKind(kind xds.Kind) func(*sidecar, *simproxy.Response) bool {
	return func(_ *sidecar, r *simproxy.Response) bool { return r.Kind == kind }
}

func (f *fleet) observe(c *sidecar, r *simproxy.Response) {
	c.responses.Add(1)
	c.bytes.Add(int64(r.Size))
	c.resources.Add(int64(len(r.Resources) + len(r.Removed)))
	if a := f.awaited.Load(); a != nil && c.arrived != a && a.test(c, r) {
		if c.arrived = a; a.remaining.Add(-1) == 0 {
			a.last <- time.Now()
		}
	}
}

// connect drops any connections, and opens all anew at once.
func (f *fleet) connect(address netip.AddrPort) {
	f.stop()
	ctx, cancel := context.WithCancel(f.t.Context())
	var running sync.WaitGroup
	f.stop = func() {
		cancel()
		running.Wait()
	}
	for _, c := range f.sidecars {
		conn, err := simproxy.Dial(address.String(), c.dialOptions...)
		require.NoError(f.t, err)
		running.Go(func() {
			defer conn.Close()
			err := c.Run(ctx, conn)
			for f.mayBeTurnedAway && status.Code(err) == codes.ResourceExhausted {
				err = c.Run(ctx, conn)
			}
			if ctx.Err() == nil {
				f.fail(fmt.Errorf("a sidecar's stream ended: %w", err))
			}
		})
	}
}

// time returns how long it is from the start of act until count sidecars have passed the test.
func (f *fleet) time(count int, test func(*sidecar, *simproxy.Response) bool, act func()) time.Duration {
	a := &await{test: test, last: make(chan time.Time, 1)}
	a.remaining.Store(int64(count))
	f.awaited.Store(a)
	defer f.awaited.Store(nil)
	start := time.Now()
	act()
	select {
	case last := <-a.last:
		return last.Sub(start)
	case <-f.healthy.Done():
	case <-time.After(patience):
	}
	require.FailNow(f.t, "sidecars were not reached", "%d of %d", a.remaining.Load(), count)
	return 0
}

// traffic is the most that any one sidecar has received.
type traffic struct{ responses, bytes, resources int64 }

// takeTraffic also starts the counts again.
func (f *fleet) takeTraffic() (most traffic) {
	for _, c := range f.sidecars {
		most = traffic{max(most.responses, c.responses.Swap(0)), max(most.bytes, c.bytes.Swap(0)), max(most.resources, c.resources.Swap(0))}
		c.awaited.Store(0)
	}
	return most
}
