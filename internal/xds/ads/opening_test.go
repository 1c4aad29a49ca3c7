package ads

import (
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"

	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"

	"mamparo.dev/mamparo/internal/sidecar/bootstrap"
	"mamparo.dev/mamparo/internal/testenv"
	"mamparo.dev/mamparo/internal/xds"
)

func TestAProxyThatIsOnlySlowToReconnectIsSentNoResource(t *testing.T) {
	s := newServer(t, fleet(t, 3, spec{}))
	proxy := synced(t, s, inShop)
	proxy.reconnect(s)
	for !proxy.stream.mayBeStarting() {
		require.True(t, proxy.serverReads())
	}
	proxy.stream.probeOpening()
	require.True(t, proxy.serverWrites())
	proxy.stream.probeOpening()
	assert.Equal(t, []string{"endpoints"}, proxy.settle())
}

func TestAnEnvoyWhoseStreamBreaksDuringItsStartWaitsForNoTimeout(t *testing.T) {
	before, after := fleet(t, 2, spec{}), fleet(t, 2, spec{connect: 2})
	const a, b = "shop/s0/80", "shop/s1/80"
	response := func(from xds.Update, kind xds.Kind, prefix string) *discoveryv3.DeltaDiscoveryResponse {
		proxy := synced(t, newServer(t, from), inShop)
		r := &discoveryv3.DeltaDiscoveryResponse{TypeUrl: kind.TypeURL(), Nonce: "scripted"}
		for k, version := range proxy.Versions() {
			if k.Kind == kind && strings.HasPrefix(k.Name, prefix) {
				r.Resources = append(r.Resources, &discoveryv3.Resource{Name: k.Name, Version: version, Resource: proxy.Get(kind, k.Name).Body})
			}
		}
		return r
	}
	// It ends with all the endpoints held, and the first cluster changed after its own came.
	script := []*discoveryv3.DeltaDiscoveryResponse{
		response(before, xds.KindCluster, ""), response(before, xds.KindEndpoints, a),
		response(after, xds.KindCluster, a), response(before, xds.KindEndpoints, b),
	}
	var played atomic.Bool
	s := serve(t, Options{}, grpc.StreamInterceptor(func(server any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
		if played.Swap(true) {
			return handler(server, stream)
		}
		for _, r := range script {
			err := stream.SendMsg(r)
			for reply := new(request); err == nil && reply.GetResponseNonce() == ""; {
				err = stream.RecvMsg(reply)
			}
			if err != nil {
				return err
			}
		}
		return errClosed
	}))
	before[key("shop/s0")] = after[key("shop/s0")]
	s.Publish(before)

	envoy := testenv.StartEnvoy(t, bootstrap.Options{Node: node("shop", ""), XDS: bootstrap.XDS{Host: "127.0.0.1", Port: netip.MustParseAddrPort(s.address).Port()}})
	envoy.WaitReady()
	assert.NotContains(t, envoy.Output(), "timed out")
}
