package catalog_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/cert"
	"sigs.k8s.io/yaml"

	"mamparo.dev/mamparo/api/v1alpha1"
	"mamparo.dev/mamparo/internal/catalog"
	"mamparo.dev/mamparo/internal/policy"
	"mamparo.dev/mamparo/internal/policy/policytest"
)

var quotes = types.NamespacedName{Namespace: "shop", Name: "quotes"}

func parse[T any](t *testing.T, fields string) *T {
	t.Helper()
	var object T
	require.NoError(t, yaml.UnmarshalStrict([]byte("{"+fields+"}"), &object))
	return &object
}

func withServices() *catalog.Catalog {
	c := catalog.New()
	for _, service := range policytest.Services() {
		c.Put(service)
	}
	c.TakeChanges()
	return c
}

func TestAChangeTouchesOnlyItsServices(t *testing.T) {
	c := withServices()
	touched := func(object any) string {
		c.Put(object)
		var names []string
		changes := c.TakeChanges()
		for _, key := range c.Services() {
			if changes.Services.Has(key) {
				names = append(names, key.String())
			}
		}
		return fmt.Sprint(names)
	}
	const named = "metadata: {namespace: shop, name: p}, spec: {targetRefs: [{kind: Service, name: quotes}], fallback: {service: {name: new}}}"

	assert.Equal(t, "[shop/quotes]", touched(parse[v1alpha1.ResiliencePolicy](t, named)))
	assert.Equal(t, "[]", touched(parse[v1alpha1.ResiliencePolicy](t, named+", status: {observedGeneration: 1}")))
	assert.Equal(t, "[shop/new shop/quotes]", touched(parse[corev1.Service](t, "metadata: {namespace: shop, name: new}")))
	assert.Equal(t, "[]", touched(parse[corev1.Service](t, "metadata: {namespace: shop, name: new, labels: {a: b}}")))
	assert.Equal(t, "[web/backup web/quotes]", touched(parse[v1alpha1.ResiliencePolicy](t, "metadata: {namespace: web, name: p}")))
	assert.Equal(t, "[]", touched(parse[v1alpha1.ClusterResiliencePolicy](t, "metadata: {name: p}, spec: {namespaceSelector: {matchLabels: {tier: gold}}}")))
	assert.Equal(t, "[batch/backup batch/quotes]", touched(parse[corev1.Namespace](t, "metadata: {name: batch, labels: {tier: gold}}")))
	assert.Len(t, c.Inputs(types.NamespacedName{Namespace: "batch", Name: "quotes"}).ClusterPolicies, 1)
	assert.Empty(t, c.Inputs(quotes).ClusterPolicies)
}

func TestSelectors(t *testing.T) {
	for selector, selects := range map[string]bool{
		"{}": true,
		"{matchExpressions: [{key: kubernetes.io/metadata.name, operator: In, values: [web, shop]}]}": true,
		"{matchExpressions: [{key: kubernetes.io/metadata.name, operator: NotIn, values: [shop]}]}":   false,
		"{matchLabels: {tier: gold}, matchExpressions: [{key: a, operator: DoesNotExist}]}":           false,
	} {
		c := withServices()
		c.Put(parse[v1alpha1.ClusterResiliencePolicy](t, "metadata: {name: p}, spec: {namespaceSelector: "+selector+"}"))
		assert.Equal(t, selects, len(c.Inputs(quotes).ClusterPolicies) == 1, selector)
	}
}

func TestAStoredBadSelectorSelectsNothing(t *testing.T) {
	c := withServices()
	c.Put(parse[v1alpha1.ClusterResiliencePolicy](t, "metadata: {name: p}, spec: {namespaceSelector: {matchLabels: {'a b': c}}}"))

	_, invalid := c.Policy(policy.Ref{Name: "p"})
	assert.ErrorContains(t, invalid, "spec.namespaceSelector")
	assert.Empty(t, c.Inputs(quotes).ClusterPolicies)
}

func TestEndpointsFollowKubeProxysRules(t *testing.T) {
	c := catalog.New()
	c.Put(parse[corev1.Service](t, "metadata: {namespace: shop, name: quotes}, spec: {clusterIPs: ['fd00::1', 10.96.0.1]}"))
	endpoints := func(name, family, ports, list string) string {
		c.Put(parse[discoveryv1.EndpointSlice](t, fmt.Sprintf(
			"metadata: {namespace: shop, name: %s, labels: {kubernetes.io/service-name: quotes}}, addressType: %s, ports: [%s], endpoints: [%s]",
			name, family, ports, list)))
		return fmt.Sprint(c.Endpoints(quotes, "http"))
	}
	const http = "{name: http, port: 8080}"

	assert.Equal(t, "[10.0.0.2:8080]", endpoints("a", "IPv4", http,
		"{addresses: [10.0.0.1], conditions: {ready: false}}, {addresses: [10.0.0.2], conditions: {ready: false, serving: true, terminating: true}},"+
			"{addresses: [10.0.0.3], conditions: {ready: false, serving: false, terminating: true}}"), "with none ready, those that still serve")
	assert.Equal(t, "[10.0.0.4:9090]", endpoints("b", "IPv4", "{name: http, port: 9090}, {name: other, port: 1}", "{addresses: [10.0.0.4, 10.0.0.5]}"))
	assert.Equal(t, "[10.0.0.4:9090]", endpoints("c", "IPv4", "{name: http, port: 9090}", "{addresses: [10.0.0.4]}"), "one in two slices counts once")
	assert.Equal(t, "[10.0.0.4:9090]", endpoints("d", "IPv4", "{name: http, port: 53, protocol: UDP}", "{addresses: [10.0.0.6]}"))
	assert.Equal(t, "[[fd01::4]:8080]", endpoints("e", "IPv6", http, "{addresses: ['fd01::4']}"), "the primary family alone")
}

func TestExternalServiceTrustsOnlyWhatItWasGiven(t *testing.T) {
	c := catalog.NewLive()
	object := parse[v1alpha1.ExternalService](t, "metadata: {namespace: shop, name: quotes}, spec: {host: api.example, tls: {caConfigMap: ca}}")
	problem := func() error {
		_, err := c.External(quotes)
		return err
	}
	putCA := func(text string) {
		c.Put(&corev1.ConfigMap{Namespace: "shop", Name: "ca", Data: map[string]string{v1alpha1.CAKey: text}})
	}
	c.Put(object)
	c.Put(catalog.ServiceFor(object))
	assert.ErrorIs(t, problem(), catalog.ErrCANotFound)
	assert.Nil(t, c.Inputs(quotes).Service.External, "never the public CAs instead")

	certificate, key, err := cert.GenerateSelfSignedCertKey("api.example", nil, nil)
	require.NoError(t, err)
	putCA(string(key) + string(certificate))
	want := &policy.External{Host: "api.example", Port: 443, CA: string(certificate)}
	assert.NoError(t, problem())
	assert.Equal(t, want, c.Inputs(quotes).Service.External, "a pasted key goes no further")

	putCA("garbage")
	assert.ErrorContains(t, problem(), "ConfigMap shop/ca")
	assert.Equal(t, want, c.Inputs(quotes).Service.External)

	c.Put(parse[corev1.Service](t, "metadata: {namespace: shop, name: quotes}"))
	assert.ErrorIs(t, problem(), catalog.ErrServiceTaken)
	assert.Nil(t, c.Inputs(quotes).Service.External)
}

func TestOnlyOutsideAClusterMayAProviderBeTheCallersOwnMachine(t *testing.T) {
	for host, local := range map[string]bool{
		"127.0.0.1": true, "127.8.8.8": true, "0.0.0.0": true, "169.254.0.1": true, "localhost": true, "api.localhost": true,
		"10.0.0.1": false, "localhost.example": false, "notlocalhost": false,
	} {
		object := parse[v1alpha1.ExternalService](t, "metadata: {namespace: shop, name: quotes}, spec: {host: "+host+"}")
		for c, refuses := range map[*catalog.Catalog]bool{catalog.NewLive(): local, catalog.New(): false} {
			c.Put(object)
			c.Put(catalog.ServiceFor(object))
			_, problem := c.External(quotes)
			assert.Equal(t, refuses, problem != nil, "%s: %v", host, problem)
			assert.Equal(t, refuses, c.Inputs(quotes).Service.External == nil, host)
		}
	}
}
