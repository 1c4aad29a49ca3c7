package tenant

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"testing"

	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"mamparo.dev/mamparo/internal/sidecar/bootstrap"
	"mamparo.dev/mamparo/internal/xds"
	"mamparo.dev/mamparo/internal/xds/simproxy"
	"mamparo.dev/mamparo/test/harness"
)

// tenantNode is a proxy of the tenant that calls the victim.
func (v *victim) tenantNode() bootstrap.Node {
	return bootstrap.Node{ID: "app." + v.tenant.Name, Namespace: v.tenant.Name, ServiceAccount: "default", Calls: "./*," + v.Name + "/*"}
}

// open returns a stream that has asked for clusters. It takes 64 KiB before it must be read.
func (v *victim) open(node bootstrap.Node) discoveryv3.AggregatedDiscoveryService_DeltaAggregatedResourcesClient {
	conn, err := simproxy.Dial(harness.SharedOperator(v.t).XDS.String(), grpc.WithStaticStreamWindowSize(1<<16))
	require.NoError(v.t, err)
	v.t.Cleanup(func() { _ = conn.Close() })
	stream, err := discoveryv3.NewAggregatedDiscoveryServiceClient(conn).DeltaAggregatedResources(v.t.Context())
	require.NoError(v.t, err)
	require.NoError(v.t, stream.Send(&simproxy.Request{Node: node.Proto(), TypeUrl: xds.KindCluster.TypeURL()}))
	return stream
}

func TestOutageByAClientThatFloodsSubscriptions(t *testing.T) {
	v := newVictim(t)
	v.editDuringAPacedFlood()

	stream := v.open(v.tenantNode())
	go func() {
		for request := range 60 {
			names := make([]string, 1000)
			for i := range names {
				names[i] = fmt.Sprintf("%s/quotes/80/%d-%d", v.Name, request, i)
			}
			if stream.Send(&simproxy.Request{TypeUrl: xds.KindEndpoints.TypeURL(), ResourceNamesSubscribe: names}) != nil {
				return
			}
		}
	}()
	ended := make(chan error, 1)
	go func() {
		var err error
		for err == nil {
			_, err = stream.Recv()
		}
		ended <- err
	}()
	v.edit()
	err := <-ended
	assert.Equal(t, codes.ResourceExhausted, status.Code(err))
	assert.ErrorContains(t, err, "more than 50000 resources that do not exist")

	// The names that it made up for the victim's Service cost the victim's proxies nothing.
	assert.Equal(t, "Acknowledged", v.edit().Reason)
	assert.Equal(t, fmt.Sprint("edit-", v.edits), v.Sidecar().Get(v.quotes.URL("/fail")).Body)
	v.assertUnharmed()
}

// editDuringAPacedFlood unsubscribes from one name over and over, which only the pace limits.
func (v *victim) editDuringAPacedFlood() {
	// It does not call the victim, whose edit would else wait for its answer to be Ready.
	node := bootstrap.Node{ID: "flood." + v.tenant.Name, Namespace: v.tenant.Name, Calls: "./*"}
	stream, sent := v.open(node), make(chan error, 1)
	// The names are encoded once, so that nothing but the pace makes the flood outlast an edit.
	name, err := proto.Marshal(&simproxy.Request{ResourceNamesUnsubscribe: []string{"a"}})
	require.NoError(v.t, err)
	flood := &simproxy.Request{TypeUrl: xds.KindEndpoints.TypeURL()}
	flood.ProtoReflect().SetUnknown(bytes.Repeat(name, 300_000))
	go func() {
		// The second passes the burst, and at the pace the rest take over a minute.
		var err error
		for request := 0; request < 8 && err == nil; request++ {
			err = stream.Send(flood)
		}
		sent <- err
	}()
	slowed := regexp.MustCompile(`Slowing a proxy's requests.*` + regexp.QuoteMeta(node.ID) + `.*stream`)
	harness.Eventually(v.t, func(t *assert.CollectT) { assert.True(t, slowed.MatchString(harness.SharedOperator(v.t).Output())) })
	assert.Equal(v.t, "Acknowledged", v.edit().Reason)
	v.load.WaitCalls(25)
	assert.Empty(v.t, sent, "the flood is still waiting to be read")
}

func TestOutageByAClientThatRejectsEverything(t *testing.T) {
	v := newVictim(t)
	proxy := simproxy.New(simproxy.Options{Node: v.tenantNode(), Reject: func(*simproxy.Resource) error { return errors.New("no") }})
	disconnect := connect(t, proxy, harness.SharedOperator(t).XDS)
	reason := func(want string) {
		harness.Eventually(t, func(t *assert.CollectT) { assert.Equal(t, want, readyOf(v.WaitReady("quotes")).Reason) })
	}
	reason("PartlyRejected")
	assert.Equal(t, "PartlyRejected", v.edit().Reason)
	disconnect()
	reason("Acknowledged")
	v.assertUnharmed()
}

func TestOutageByAClientThatNeverReads(t *testing.T) {
	v := newVictim(t)
	require.NoError(t, v.create(1, newService(v.tenant.Name, "wide", 8),
		newPolicy(t, v.tenant.Name, "wide", "{targetRefs: [{kind: Service, name: wide}], retry: {}, routes: %s}", list(32, pooledRoute))))
	v.tenant.WaitReady("wide")
	stream := v.open(v.tenantNode())
	_, err := stream.Header() // It comes with the first response, which is more than the window holds.
	require.NoError(t, err)
	assert.Equal(t, "ProxiesSilent", v.edit().Reason)
	v.assertUnharmed()
}
