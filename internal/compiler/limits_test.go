package compiler_test

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"pgregory.net/rapid"
	"sigs.k8s.io/yaml"

	"mamparo.dev/mamparo/api/v1alpha1"
	"mamparo.dev/mamparo/internal/calls"
	"mamparo.dev/mamparo/internal/catalog"
	"mamparo.dev/mamparo/internal/compiler"
	"mamparo.dev/mamparo/internal/policy"
	"mamparo.dev/mamparo/internal/xds"
)

// mesh is the operator's compiler, and what it has published.
type mesh struct {
	*compiler.Compiler

	t      require.TestingT
	served xds.Update
	made   int
}

func newMesh(t require.TestingT) *mesh {
	return &mesh{Compiler: compiler.New(compiler.Options{Live: true}), t: t, served: xds.Update{}}
}

func (m *mesh) compile() xds.Update {
	update := m.Compile()
	maps.Copy(m.served, update)
	maps.DeleteFunc(m.served, func(_ types.NamespacedName, config *xds.ServiceConfig) bool { return config == nil })
	return update
}

func keyOf(name string) types.NamespacedName {
	namespace, name, _ := strings.Cut(name, "/")
	return types.NamespacedName{Namespace: namespace, Name: name}
}

// meta makes each object newer than the last.
func (m *mesh) meta(name string) metav1.ObjectMeta {
	m.made++
	return metav1.ObjectMeta{Namespace: keyOf(name).Namespace, Name: keyOf(name).Name, CreationTimestamp: metav1.Unix(int64(m.made), 0), Generation: int64(m.made)}
}

func parse[T any](t require.TestingT, format string, args ...any) (value T) {
	require.NoError(t, yaml.UnmarshalStrict(fmt.Appendf(nil, format, args...), &value))
	return value
}

func (m *mesh) service(name string, ports int) *corev1.Service {
	s := &corev1.Service{ObjectMeta: m.meta(name), Spec: corev1.ServiceSpec{ClusterIP: fmt.Sprintf("10.96.%d.%d", m.made>>8, m.made&255)}}
	for i := range ports {
		s.Spec.Ports = append(s.Spec.Ports, corev1.ServicePort{Name: fmt.Sprint("http-", i), Port: int32(80 + i)})
	}
	m.Put(s)
	return s
}

func (m *mesh) endpoints(service string, count int) *discoveryv1.EndpointSlice {
	slice := &discoveryv1.EndpointSlice{ObjectMeta: m.meta(service), AddressType: discoveryv1.AddressTypeIPv4}
	slice.Labels = map[string]string{discoveryv1.LabelServiceName: slice.Name}
	for i := range count {
		slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{Addresses: []string{fmt.Sprintf("10.1.%d.%d", i>>8, i&255)}})
	}
	m.Put(slice)
	return slice
}

func (m *mesh) policy(name, spec string, args ...any) *v1alpha1.ResiliencePolicy {
	p := &v1alpha1.ResiliencePolicy{ObjectMeta: m.meta(name), Spec: parse[v1alpha1.ResiliencePolicySpec](m.t, spec, args...)}
	m.Put(p)
	return p
}

func (m *mesh) clusterPolicy(spec string) *v1alpha1.ClusterResiliencePolicy {
	p := &v1alpha1.ClusterResiliencePolicy{ObjectMeta: m.meta("/baseline"), Spec: parse[v1alpha1.ClusterResiliencePolicySpec](m.t, "%s", spec)}
	m.Put(p)
	return p
}

func (m *mesh) refusal(name string) error {
	_, err := m.Policy(policy.Ref(keyOf(name)))
	return err
}

func (m *mesh) assertOver(name, limit string) {
	assert.ErrorIs(m.t, m.refusal(name), catalog.ErrOverLimit, name)
	assert.ErrorContains(m.t, m.refusal(name), limit, name)
}

func list(count int, format string) string {
	items := make([]string, count)
	for i := range items {
		items[i] = strings.ReplaceAll(format, "#", fmt.Sprint(i))
	}
	return "[" + strings.Join(items, ", ") + "]"
}

const (
	onAPI       = "targetRefs: [{kind: Service, name: api, namespace: shop}]"
	plainRoute  = "{name: r#, match: {pathPrefix: /r#}, timeout: {request: 1s}}"
	pooledRoute = "{name: r#, match: {pathPrefix: /r#}, bulkhead: {maxRequests: 9}}"
)

// admitted is the verdicts without the rendering, for inputs that would take seconds.
func (m *mesh) admitted(service string) policy.Inputs {
	m.Admit()
	return m.Inputs(keyOf(service))
}

func TestWhatUsersBringIsWithinTheLimits(t *testing.T) {
	t.Run("200 callers of a Service with 32 routes", func(t *testing.T) {
		m := newMesh(t)
		m.service("shop/api", 2)
		m.policy("shop/api", "{%s, retry: {}, routes: %s}", onAPI, list(32, plainRoute))
		for i := range 200 {
			m.policy(fmt.Sprint("shop/caller-", i), "{%s, callers: {serviceAccounts: [app-%d]}, timeout: {request: 9s}}", onAPI, i)
		}
		assert.Len(t, m.admitted("shop/api").Policies, 201)
	})
	t.Run("the fullest routes", func(t *testing.T) {
		m := newMesh(t)
		m.service("shop/api", 2)
		long := strings.Repeat("x", 500)
		m.policy("shop/api", "{%s, routes: %s}", onAPI, list(32, fmt.Sprintf(
			"{name: r#, match: {path: /%s, headers: %s}, bulkhead: {maxRequests: 9}, fallback: {response: {body: %s}}}",
			long, list(8, "{name: h#, value: "+long+"}"), strings.Repeat("x", 4096))))
		assert.Len(t, m.admitted("shop/api").Policies, 1)
	})
	for name, size := range map[string]struct {
		services int
		limits   string
	}{"2,500 Services in a namespace": {2500, "{}"}, "10,000 with a larger share": {10000, "{namespaceShareMiB: 1024}"}} {
		t.Run(name, func(t *testing.T) {
			m := newMesh(t)
			m.clusterPolicy("{defaults: {retry: {}}, limits: " + size.limits + "}")
			for i := range size.services {
				m.service(fmt.Sprint("shop/s", i), 1)
			}
			m.policy("shop/default", "{timeout: {request: 1s}}")
			newest := m.admitted(fmt.Sprint("shop/s", size.services-1))
			assert.NoError(t, newest.Service.Refusal)
			assert.Len(t, newest.Policies, 1)
		})
	}
}

// These are the figures of docs/sidecar.md.
func TestASidecarsMemoryIsSummedOverNamespaces(t *testing.T) {
	for _, c := range []struct{ services, routes, leastMiB, mostMiB int }{{1250, 0, 0, 128}, {1000, 32, 512, 640}} {
		m := newMesh(t)
		spec := m.policy("team-0/s0", "{retry: {}, routes: %s}", list(c.routes, plainRoute)).Spec
		for i := range c.services {
			name := fmt.Sprintf("team-%d/s%d", i%10, i)
			spec.TargetRefs = []v1alpha1.TargetRef{{Kind: "Service", Name: v1alpha1.Label(m.service(name, 1).Name)}}
			m.Put(&v1alpha1.ResiliencePolicy{ObjectMeta: m.meta(name), Spec: spec})
		}
		m.Admit()
		assert.GreaterOrEqual(t, m.SidecarMemory(calls.Scope{})>>20, c.leastMiB)
		assert.Less(t, m.SidecarMemory(calls.Scope{})>>20, c.mostMiB)
	}
}

func TestEachLimitRefusesOnlyWhatPassesItAndIsNamed(t *testing.T) {
	for limit, c := range map[string]struct {
		fit  int
		spec string
	}{
		"512 policies, drills and overrides on Service shop/api": {512, "{" + onAPI + ", retry: {}}"},
		"256 ServiceAccounts as callers of Service shop/api":     {16, "{" + onAPI + ", callers: {serviceAccounts: " + list(16, "app-#-@") + "}}"},
		"256 policies and overrides that name no Service":        {256, "{retry: {}}"},
		"2 MiB of config for one class of caller":                {0, "{" + onAPI + ", routes: " + list(32, plainRoute) + "}"},
		"32 MiB of config, for all classes":                      {0, "{targetRefs: " + list(16, "{kind: Service, name: s#-@}") + ", callers: {serviceAccounts: " + list(16, "app-#") + "}}"},
	} {
		t.Run(limit, func(t *testing.T) {
			m := newMesh(t)
			m.service("shop/api", 1)
			m.policy("shop/api", "{%s, timeout: {request: 1s}}", onAPI)
			fit := 0
			for ; fit < 1000; fit++ {
				name := fmt.Sprint("batch/p", fit)
				m.policy(name, "%s", strings.ReplaceAll(c.spec, "@", fmt.Sprint(fit)))
				if m.Admit(); m.refusal(name) != nil {
					break
				}
			}
			m.assertOver(fmt.Sprint("batch/p", fit), limit)
			assert.True(t, fit == c.fit || c.fit == 0 && fit > 4, "%d fit", fit)
			assert.NoError(t, m.refusal("batch/p0"))
			assert.NoError(t, m.refusal("shop/api"))

			m.Delete(&v1alpha1.ResiliencePolicy{ObjectMeta: m.meta("batch/p0")})
			m.Admit()
			assert.NoError(t, m.refusal(fmt.Sprint("batch/p", fit)), "it comes into force when there is room")
		})
	}
}

func TestAnEditPastALimitLeavesTheLastRevisionServing(t *testing.T) {
	m := newMesh(t)
	for i := range 16 {
		m.service(fmt.Sprint("shop/s", i), 16)
	}
	targets := list(16, "{kind: Service, name: s#}")
	good := m.policy("shop/all", "{targetRefs: %s, retry: {}}", targets)
	m.compile()
	for range 2 {
		m.policy("shop/all", "{targetRefs: %s, routes: %s}", targets, list(32, pooledRoute))
		assert.Empty(t, m.compile())
		m.assertOver("shop/all", "256 MiB of each sidecar")
		assert.ErrorContains(t, m.refusal("shop/all"), fmt.Sprintf("generation %d still serves", good.Generation))
	}
	m.Delete(good)
	m.compile()
	assert.Empty(t, m.served)
}

func TestEndpointsCountForEachClusterThatReadsThem(t *testing.T) {
	m := newMesh(t)
	m.service("shop/api", 1)
	m.policy("shop/plain", "{%s, retry: {}}", onAPI)
	m.policy("shop/pools", "{%s, routes: %s}", onAPI, list(32, pooledRoute))
	m.endpoints("shop/api", 1000)
	m.compile()
	require.NoError(t, m.refusal("shop/pools"))
	m.endpoints("shop/api", 10_000)
	m.compile()
	m.assertOver("shop/pools", "256 MiB of each sidecar")
	assert.NoError(t, m.refusal("shop/plain"))
}

func TestServicesPastTheShareArePassedThroughAndTheDefaultSaysSo(t *testing.T) {
	m := newMesh(t)
	m.clusterPolicy("{defaults: {retry: {}}, limits: {namespaceShareMiB: 8}}")
	for _, name := range []string{"shop/old", "shop/new", "web/api"} {
		m.service(name, 60)
	}
	m.compile()
	assert.ElementsMatch(t, []types.NamespacedName{keyOf("shop/old"), keyOf("web/api")}, slices.Collect(maps.Keys(m.served)))
	notes := m.Outcome(policy.Ref{Name: "baseline"})[0].Effect.Notes
	require.Len(t, notes, 1)
	assert.Equal(t, policy.ReasonOverLimit, notes[0].Reason)
	assert.Contains(t, notes[0].Message, "shop/new pass through, because it is over a limit: the Services of namespace shop may take 8 MiB")

	m.clusterPolicy("{defaults: {retry: {}}}")
	m.compile()
	assert.Len(t, m.served, 3)
}

func (m *mesh) provider(name string, host v1alpha1.Subdomain) *v1alpha1.ExternalService {
	provider := &v1alpha1.ExternalService{ObjectMeta: m.meta(name), Spec: v1alpha1.ExternalServiceSpec{Host: host}}
	owned := catalog.ServiceFor(provider)
	owned.CreationTimestamp, owned.Spec.ClusterIP = provider.CreationTimestamp, fmt.Sprintf("10.97.%d.%d", m.made>>8, m.made&255)
	m.Put(provider)
	m.Put(owned)
	return provider
}

func TestANamespaceCannotHaveSidecarsFloodDNS(t *testing.T) {
	m := newMesh(t)
	lookups := func() (count int) {
		m.compile()
		for _, config := range m.served {
			for _, resource := range config.Variants[0].Resources {
				count += bytes.Count(resource.Body, []byte("envoy.cluster.dns"))
			}
		}
		return count
	}
	for i := range 129 {
		m.provider(fmt.Sprint("shop/p", i), "pay.example.com")
	}
	m.provider("shop/by-address", "192.0.2.1")
	m.service("shop/api", 1)
	m.policy("shop/fallback", "{%s, fallback: {service: {name: p0}}}", onAPI)
	m.policy("shop/pool", "{targetRefs: [{kind: Service, name: p0}], routes: [{name: a, match: {}, bulkhead: {maxRequests: 1}}]}")
	m.Put(&v1alpha1.FaultDrill{ObjectMeta: m.meta("shop/drill"), Spec: parse[v1alpha1.FaultDrillSpec](t,
		"{targetRef: {kind: Service, name: p1}, abort: {percent: 5}, reset: {percent: 5}, duration: 1h}")})
	assert.Equal(t, 128, lookups())
	assert.ErrorContains(t, m.ServiceRefusal(keyOf("shop/p128")), "128 DNS lookups")
	assert.NoError(t, m.ServiceRefusal(keyOf("shop/by-address")))
	m.assertOver("shop/fallback", "128 DNS lookups")
	m.assertOver("shop/pool", "128 DNS lookups")

	m.provider("web/pay", "pay.example.com")
	assert.Equal(t, 129, lookups())
	m.clusterPolicy("{limits: {namespaceShareMiB: 512}}")
	assert.Equal(t, 132, lookups())
}

func TestANamespaceCannotFillSidecarsWithListenersThatDrain(t *testing.T) {
	m := newMesh(t)
	m.clusterPolicy("{limits: {namespaceShareMiB: 8}}")
	m.service("shop/wide", 20)
	api := m.service("shop/api", 1).DeepCopy()
	m.policy("shop/api", "{%s, retry: {}}", onAPI)
	provider := m.provider("shop/pay", "pay.example.com")
	const toggled = "{targetRefs: [{kind: Service, name: wide}], retry: {}}"
	for range 3 {
		p := m.policy("shop/wide", toggled)
		m.compile()
		require.NoError(t, m.refusal("shop/wide"))
		m.Delete(p)
		m.compile()
	}
	m.policy("shop/wide", toggled)
	assert.Empty(t, m.compile())
	m.assertOver("shop/wide", "2 MiB of listeners and clusters within an hour")
	assert.NoError(t, m.refusal("shop/api"), "what was in force stays")

	provider = provider.DeepCopy()
	provider.Spec.Host, api.Spec.SessionAffinity = "pay.example.net", corev1.ServiceAffinityClientIP
	m.Put(provider)
	m.Put(api)
	update := m.compile()
	for _, name := range []string{"shop/pay", "shop/api"} {
		assert.NotNil(t, update[keyOf(name)], "a change to %s that replaces no listener goes out", name)
	}
	m.service("shop/api", 2)
	m.Admit()
	assert.ErrorIs(t, m.ServiceRefusal(keyOf("shop/api")), catalog.ErrOverLimit)

	for _, name := range []string{"api", "wide"} {
		m.Put(&v1alpha1.ResilienceOverride{ObjectMeta: m.meta("shop/stop-" + name), Spec: parse[v1alpha1.ResilienceOverrideSpec](t,
			"{targetRef: {kind: Service, name: %s}, mode: Open, duration: 2h}", name)})
		assert.NotNil(t, m.compile()[keyOf("shop/"+name)], "someone on call can still stop the calls to %s", name)
	}
	m.assertOver("shop/wide", "within an hour")

	at, found := m.NextChange()
	require.True(t, found)
	assert.Equal(t, time.Hour, at.Sub(time.Unix(0, 0)))
	m.Advance(at)
	assert.Contains(t, m.compile(), keyOf("shop/wide"))
}

func TestDrillsCountAndAnOverrideComesFirst(t *testing.T) {
	m := newMesh(t)
	m.service("shop/api", 4)
	m.policy("shop/api", "{%s, routes: %s}", onAPI, list(32, plainRoute))
	for i := range 16 {
		m.Put(&v1alpha1.FaultDrill{ObjectMeta: m.meta(fmt.Sprint("shop/drill-", i)), Spec: parse[v1alpha1.FaultDrillSpec](t,
			"{targetRef: {kind: Service, name: api}, abort: {percent: 1}, duration: 1h}")})
	}
	m.Put(&v1alpha1.ResilienceOverride{ObjectMeta: m.meta("shop/stop"), Spec: parse[v1alpha1.ResilienceOverrideSpec](t, "{mode: Bypass, duration: 1h}")})
	in := m.admitted("shop/api")
	assert.Len(t, in.Policies, 1, "no drill costs the Service its policy")
	assert.Equal(t, policy.KindOverride, in.Interventions[0].Ref.Kind)
	assert.ErrorContains(t, m.InterventionRefusal(policy.InterventionRef{Kind: policy.KindDrill, NamespacedName: keyOf("shop/drill-15")}), "2 MiB of config")
}

// Replicas see the same objects in different orders and batches. Edits to policies are left out,
// since one that is refused leaves the revision before it.
func TestVerdictsDoNotDependOnTheOrderOfEvents(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m, objects := newMesh(t), map[string]metav1.Object{}
		set := func(object metav1.Object) {
			objects[fmt.Sprintf("%T %s/%s", object, object.GetNamespace(), object.GetName())] = object
		}
		pick := func(values ...string) string { return rapid.SampledFrom(values).Draw(t, "") }
		set(m.clusterPolicy("{limits: {namespaceShareMiB: 8}}"))
		for step := range rapid.IntRange(5, 30).Draw(t, "steps") {
			service := pick("shop/a", "shop/b", "web/a")
			switch pick("service", "service", "policy", "policy", "default", "endpoints", "cluster", "delete") {
			case "service":
				set(m.service(service, rapid.SampledFrom([]int{1, 8, 50}).Draw(t, "ports")))
			case "policy":
				set(m.policy(fmt.Sprint(pick("shop", "web"), "/p", step), "{targetRefs: [{kind: Service, name: %s, namespace: %s}], routes: %s %s}",
					keyOf(service).Name, keyOf(service).Namespace, list(rapid.IntRange(0, 12).Draw(t, "routes"), pooledRoute),
					pick("", ", fallback: {service: {name: b, port: 80}}", ", callers: {serviceAccounts: [app, cron]}")))
			case "default":
				set(m.policy(fmt.Sprint("shop/d", step), "{retry: {}}"))
			case "endpoints":
				set(m.endpoints(service, rapid.SampledFrom([]int{1, 30, 300}).Draw(t, "endpoints")))
			case "cluster":
				set(m.clusterPolicy("{limits: {namespaceShareMiB: 8}" + pick("", ", defaults: {retry: {}}") + "}"))
			case "delete":
				if id := pick(slices.Sorted(maps.Keys(objects))...); !strings.Contains(id, "Cluster") {
					m.Delete(objects[id])
					delete(objects, id)
				}
			}
			if rapid.Bool().Draw(t, "batch ends") {
				m.Admit()
			}
		}
		fresh := newMesh(t)
		for _, object := range objects {
			fresh.Put(object)
		}
		for _, service := range []string{"shop/a", "shop/b", "web/a"} {
			require.Equal(t, fresh.admitted(service), m.admitted(service))
		}
	})
}

func cpuTime(b *testing.B) time.Duration {
	var usage syscall.Rusage
	require.NoError(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// BenchmarkEdit times one edit to a Service's own policy, beside ever more of what should not slow it.
func BenchmarkEdit(b *testing.B) {
	edit := func(b *testing.B, m *mesh, routes int) {
		m.service("shop/api", 1)
		p := m.policy("shop/api", "{%s, retry: {}, routes: %s}", onAPI, list(routes, plainRoute))
		m.compile()
		before := cpuTime(b)
		for i := 0; b.Loop(); i++ {
			p = p.DeepCopy()
			p.Spec.Timeout = &v1alpha1.Timeout{Request: new(v1alpha1.Duration(fmt.Sprint(100+i%2, "ms")))}
			m.Put(p)
			require.Len(b, m.Compile(), 1)
		}
		b.ReportMetric((cpuTime(b)-before).Seconds()*1000/float64(b.N), "cpu-ms/op")
	}
	for _, n := range []int{0, 200, 2000} {
		b.Run(fmt.Sprint("services in its namespace=", n), func(b *testing.B) {
			m := newMesh(b)
			m.clusterPolicy("{defaults: {retry: {}}}")
			for i := range n {
				m.service(fmt.Sprint("shop/s", i), 1)
			}
			edit(b, m, 0)
		})
	}
	for _, c := range [][2]int{{200, 0}, {2000, 0}, {8000, 0}, {200, 32}} {
		b.Run(fmt.Sprintf("callers=%d,routes=%d", c[0], c[1]), func(b *testing.B) {
			m := newMesh(b)
			for i := range c[0] {
				m.policy(fmt.Sprintf("team-%d/api", i), "{%s, retry: {maxRetries: 1}}", onAPI)
			}
			edit(b, m, c[1])
		})
	}
	b.Run("one namespace at its limit", func(b *testing.B) {
		m := newMesh(b)
		for i := range 1000 {
			m.policy(fmt.Sprint("batch/p", i), "{%s, callers: {serviceAccounts: [app-%d]}, routes: %s}", onAPI, i%200, list(32, strings.Replace(plainRoute, "r#", fmt.Sprint("r#-", i), 1)))
		}
		edit(b, m, 0)
	})
}
