package ads

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"mamparo.dev/mamparo/internal/policy"
	"mamparo.dev/mamparo/internal/xds"
)

// costly is a request that counts as so many names, without the work of looking them up.
func costly(t *testing.T, names int) *incoming {
	r := received(t, subscribe(xds.KindEndpoints))
	r.names = names
	return r
}

// isHeld reports whether a new stream's first request waits. It then leaves.
func isHeld(t *testing.T, s *Server, namespace string, r *incoming) (held bool, err error) {
	st := join(t, s, node(namespace, "").Proto())
	defer s.leave(st)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	done := make(chan error, 1)
	go func() {
		_, err := newRequestPacer(st).handle(ctx, r)
		done <- err
	}()
	synctest.Wait()
	if len(done) > 0 {
		return false, <-done
	}
	cancel()
	require.ErrorIs(t, <-done, context.Canceled)
	return true, nil
}

func TestStreamsThatProveNoPodAreLimitedByNamespace(t *testing.T) {
	s := newServer(t, xds.Update{})
	open := func(namespace, account, pod string) (*stream, error) {
		return s.join(Identity{Caller: policy.Caller{Namespace: namespace, ServiceAccount: account}, Pod: pod}, nil)
	}
	var last *stream
	var err error
	for i := range 2500 {
		last, err = open("greedy", fmt.Sprint("account-", i), "")
		require.NoError(t, err)
	}
	_, err = open("greedy", "another", "")
	assert.Equal(t, codes.ResourceExhausted, status.Code(err))
	assert.ErrorContains(t, err, `namespace "greedy" already has 2500 streams`)

	_, err = open("greedy", "default", "app")
	require.NoError(t, err, "its sidecars still connect")
	_, err = open("shop", "default", "")
	require.NoError(t, err)
	s.leave(last)
	_, err = open("greedy", "another", "")
	require.NoError(t, err)
}

func TestAStreamIsPacedAfterItsBurst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pace, start := newRequestPacer(join(t, newServer(t, xds.Update{}), node("shop", "").Proto())), time.Now()
		require.NoError(t, pace.rest(t.Context(), 400_000))
		assert.Zero(t, time.Since(start))
		require.NoError(t, pace.rest(t.Context(), 60_000))
		assert.Equal(t, 3*time.Second, time.Since(start))
	})
}

func TestThousandsOfProxiesOfOneNamespaceReconnectWithNoWait(t *testing.T) {
	const proxies, services = 4000, 1000
	synctest.Test(t, func(t *testing.T) {
		s := newServer(t, fleet(t, 10, spec{}))
		proxy := synced(t, s, inShop)
		var opening []*incoming
		for _, r := range proxy.Connect() {
			opening = append(opening, costly(t, received(t, r).names*services/10))
		}
		require.True(t, slices.ContainsFunc(opening, func(r *incoming) bool { return r.names >= 2*services }))

		start := time.Now()
		for i := range proxies {
			st, err := s.join(Identity{Caller: proxy.stream.Caller, Pod: fmt.Sprint("app-", i)}, nil)
			require.NoError(t, err)
			pace := newRequestPacer(st)
			for _, r := range opening {
				_, err := pace.handle(t.Context(), r)
				require.NoError(t, err)
			}
		}
		assert.Zero(t, time.Since(start))
	})
}

func TestANamespaceIsSlowedAndThenRefusedHoweverItReconnects(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer(t, xds.Update{})
		// Each request is within one stream's burst, and is half a second of the namespace's pace.
		r := costly(t, 250_000-requestCost)
		var served, slowed int
		var refusal error
		for refusal == nil && served+slowed < 1000 {
			var held bool
			if held, refusal = isHeld(t, s, "greedy", r); held {
				slowed++
			} else if refusal == nil {
				served++
			}
		}
		assert.Equal(t, 120, served, "30 million")
		assert.Equal(t, 21, slowed, "until it is ten seconds behind")
		assert.Equal(t, codes.ResourceExhausted, status.Code(refusal))
		require.ErrorContains(t, refusal, `namespace "greedy" send more than 50000 requests or 500000 names a second`)

		isServed := func(namespace string) bool {
			held, err := isHeld(t, s, namespace, r)
			return !held && err == nil
		}
		assert.True(t, isServed("shop"))
		time.Sleep(12 * time.Second)
		assert.True(t, isServed("greedy"))
		time.Sleep(time.Minute)
		assert.True(t, isServed("other"))
		assert.Equal(t, 1, s.streams.spent.Len(), "namespaces that have left are forgotten")
	})
}

func TestRepliesAreTakenWhileTheirNamespaceIsRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer(t, update(t, "shop/a", 3, spec{}))
		proxy, other := synced(t, s, inShop), join(t, s, node("shop", "").Proto())
		for range 2 {
			other.namespacePace.ReserveN(time.Now(), namespaceCostBurst)
		}
		s.Publish(update(t, "shop/a", 3, spec{timeout: 2}))
		proxy.serverWrites()
		proxy.proxyReads()
		pace := newRequestPacer(proxy.stream)
		_, err := pace.handle(t.Context(), received(t, proxy.up[0]))
		require.NoError(t, err)
		_, err = pace.handle(t.Context(), received(t, subscribe(xds.KindEndpoints)))
		assert.Equal(t, codes.ResourceExhausted, status.Code(err))
	})
}
