package tenant

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	discoveryv1 "k8s.io/api/discovery/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"mamparo.dev/mamparo/api/v1alpha1"
	"mamparo.dev/mamparo/test/harness"
)

const (
	pooledRoute = "{name: r#, match: {pathPrefix: /r#}, bulkhead: {maxRequests: 9}}"
	everyBlock  = "timeout: {request: 5s, perTry: 1s}, retry: {}, bulkhead: {maxRequests: 99}, outlierDetection: {}, circuitBreaker: {}"
)

func TestOutageByOnePolicyOfEveryTargetAndRoute(t *testing.T) {
	v := newVictim(t)
	for i := range 16 {
		require.NoError(t, v.create(1, newService(v.tenant.Name, fmt.Sprint("s", i), 20)))
	}
	clusters := v.app.Stat(`^cluster_manager\.cluster_added$`)
	// In force, this would be 10,560 clusters in every sidecar of the mesh.
	require.NoError(t, v.create(1, newPolicy(t, v.tenant.Name, "all", "{targetRefs: %s, routes: %s}", list(16, "{kind: Service, name: s#}"), list(32, pooledRoute))))
	v.assertRefused("all", "may take 256 MiB of each sidecar")
	assert.Equal(t, "Acknowledged", v.edit().Reason)
	assert.Equal(t, clusters, v.app.Stat(`^cluster_manager\.cluster_added$`))
	v.assertUnharmed()
}

// The share is reckoned from specs. This holds the reckoning to what Envoy really takes, for several
// ways of spending it.
func TestOutageByANamespaceThatFillsItsShare(t *testing.T) {
	t.Parallel()
	const shareMiB, services = 16, 12
	for name, c := range map[string]struct {
		ports, endpoints int
		spec             string
	}{
		"ports":     {ports: 24, endpoints: 4},
		"endpoints": {ports: 1, endpoints: 128, spec: "routes: " + list(4, pooledRoute)},
		"pools":     {ports: 2, endpoints: 4, spec: "routes: " + list(32, pooledRoute)},
		"routes":    {ports: 4, endpoints: 4, spec: "routes: " + list(32, "{name: r#, match: {pathPrefix: /r#}}")},
		"matches": {ports: 1, endpoints: 4, spec: "routes: " + list(16, fmt.Sprintf("{name: r#, match: {methods: [%s], headers: %s}}",
			longMethods(), list(8, "{name: h#, value: v}")))},
		"fallbacks": {ports: 2, endpoints: 4, spec: "routes: " + list(16, "{name: r#, match: {path: /r#}}") + ", fallback: {service: {name: s00, port: 80}}"},
	} {
		t.Run(name, func(t *testing.T) {
			v := newVictim(t)
			objects := []client.Object{&v1alpha1.ClusterResiliencePolicy{ObjectMeta: named("", v.tenant.Name), Spec: parse[v1alpha1.ClusterResiliencePolicySpec](t,
				"{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: %s}}, limits: {namespaceShareMiB: %d}}", v.tenant.Name, shareMiB)}}
			var policies []client.Object
			for i := range services {
				service := newService(v.tenant.Name, fmt.Sprintf("s%02d", i), c.ports)
				objects = append(objects, service, newSlice(service, unusedAddresses(c.endpoints)...))
				policies = append(policies, newPolicy(t, v.tenant.Name, service.Name, "{targetRefs: [{kind: Service, name: %s}], %s, %s}", service.Name, everyBlock, c.spec))
			}
			require.NoError(t, v.create(4, objects...))
			v.edit()
			before := allocated(t, v.app)

			require.NoError(t, v.create(1, policies...))
			v.assertRefused(policies[services-1].GetName(), "limits.namespaceShareMiB")
			v.tenant.WaitReady("s01")
			harness.Eventually(t, func(t *assert.CollectT) { assert.Zero(t, v.app.Stat(`warming(_clusters)?$`)) })
			assert.Equal(t, "Acknowledged", v.edit().Reason)
			taken := float64(allocated(t, v.app)-before) / mib
			t.Logf("the sidecar took %.1f MiB for a share of %d", taken, shareMiB)
			assert.LessOrEqual(t, taken, float64(shareMiB))
			v.assertUnharmed()
		})
	}
}

func longMethods() string {
	const letters = "ABCDEFGHIJKLMNOPQRSTUVWXYZ-ABCDEFGHIJKLMNOPQRSTUVWXYZ"
	methods := make([]string, 16)
	for i := range methods {
		methods[i] = letters[i : i+20]
	}
	return strings.Join(methods, ", ")
}

// unusedAddresses are never called.
func unusedAddresses(count int) (endpoints []discoveryv1.Endpoint) {
	for i := range count {
		endpoints = append(endpoints, discoveryv1.Endpoint{Addresses: []string{fmt.Sprint("10.245.0.", i+1)}})
	}
	return endpoints
}

func allocated(t *testing.T, app *harness.Sidecar) int {
	var memory struct {
		Allocated int `json:"allocated,string"`
	}
	require.NoError(t, json.Unmarshal([]byte(app.Admin("/memory")), &memory))
	require.Positive(t, memory.Allocated)
	return memory.Allocated
}

func TestOutageByThousandsOfPoliciesAndCallersOfAnothersService(t *testing.T) {
	v := newVictim(t)
	var policies []client.Object
	for i := range 2000 {
		policies = append(policies, newPolicy(t, v.tenant.Name, fmt.Sprintf("p%04d", i),
			"{targetRefs: [{kind: Service, name: quotes, namespace: %s}], callers: {serviceAccounts: [a%d, b%[2]d]}, retry: {}}", v.Name, i))
	}
	for _, half := range [][]client.Object{policies[:1000], policies[1000:]} {
		var flood errgroup.Group
		flood.Go(func() error { return v.create(4, half...) })
		assert.Equal(t, "Acknowledged", v.edit().Reason)
		require.NoError(t, flood.Wait())
	}
	assert.Equal(t, "Acknowledged", v.edit().Reason)
	v.assertRefused("p0200", "may name 256 ServiceAccounts as callers")
	v.tenant.WaitReady("p0000")
	v.assertUnharmed()
}

// Namespaces are compiled in the order of their edits, and one stream brings the sidecar the routes of
// both. So the victim's edit overtakes the tenant's only while the tenant is made to rest.
func TestOutageByRapidEdits(t *testing.T) {
	v := newVictim(t)
	const classes, mostEdits = 64, 200
	spec := func(edit int) *v1alpha1.ResiliencePolicy {
		return newPolicy(t, v.tenant.Name, "busy", "{targetRefs: [{kind: Service, name: busy}], fallback: {response: {body: busy-%d-end}}, routes: %s}",
			edit, list(32, "{name: r#, match: {pathPrefix: /r#}}"))
	}
	arrived := func(edit int) bool {
		return strings.Contains(v.app.Admin("/config_dump?resource=dynamic_route_configs"), fmt.Sprintf("busy-%d-end", edit))
	}
	// Each edit is rendered again for each class of caller, so a few use up the time that the tenant has saved.
	objects := []client.Object{newService(v.tenant.Name, "busy", 1)}
	for i := range classes / 16 {
		objects = append(objects, newPolicy(t, v.tenant.Name, fmt.Sprint("callers-", i),
			"{targetRefs: [{kind: Service, name: busy}], callers: {serviceAccounts: %s}, retry: {}}", list(16, fmt.Sprintf("a%d-#", i))))
	}
	require.NoError(t, v.create(1, append(objects, spec(0))...))
	v.tenant.WaitReady("busy")
	require.True(t, arrived(0))

	edits := 0
	for arrived(edits) {
		edits++
		require.LessOrEqual(t, edits, mostEdits, "the tenant was never made to rest")
		require.NoError(t, respec(t.Context(), v.Cluster.Client, spec(edits)))
		assert.Equal(t, "Acknowledged", v.edit().Reason)
	}
	t.Logf("the victim overtook the tenant's edit %d", edits)
	v.tenant.WaitReady("busy")
	assert.True(t, arrived(edits), "its own last edit arrives too")
	v.assertUnharmed()
}
