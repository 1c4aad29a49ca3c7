// Package catalog indexes the objects that policy depends on, and tells which Services a
// change touches. It also holds each namespace to its limits. Watches and files feed it alike.
// It is not safe for concurrent changes.
package catalog

import (
	"cmp"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"mamparo.dev/mamparo/api/v1alpha1"
	"mamparo.dev/mamparo/internal/index"
	"mamparo.dev/mamparo/internal/policy"
)

type key = types.NamespacedName

// Catalog holds the objects. It keeps those it is given, which must not change afterwards.
type Catalog struct {
	// live is set where an operator creates the Service of an ExternalService. Elsewhere
	// the catalog stands in for it.
	live bool

	// services is what the resolver sees: serviceObjects, with externals laid over them.
	services       map[key]*policy.Service
	servicesIn     index.Of[string, key]
	serviceObjects map[key]serviceObject
	externals      map[key]*external
	externalsByCA  index.Of[key, key]
	authorities    map[key]string

	slices   map[key]*slice
	slicesOf index.Of[key, key]
	hosts    map[key]int

	// policies holds the revisions that are in force, and tenants the latest.
	policies        map[key]*v1alpha1.ResiliencePolicy
	naming          index.Of[key, key]
	fallingBackTo   index.Of[key, key]
	defaultsIn      index.Of[string, key]
	clusterPolicies map[string]*clusterPolicy
	namespaceLabels map[string]labels.Set

	schedule schedule

	tenants  map[string]*tenant
	unjudged sets.Set[string]
	// refused stands in for the Services that are over a limit.
	refused map[key]*policy.Service
	// draining sums retired by namespace.
	retired  []retired
	draining map[string]int

	changes Changes
}

// Changes is what has been touched since it was last taken.
type Changes struct {
	// Services may resolve differently.
	Services sets.Set[types.NamespacedName]
	// Endpoints holds the Services whose endpoints may differ.
	Endpoints sets.Set[types.NamespacedName]
	// Policies were added, edited or deleted.
	Policies sets.Set[policy.Ref]
	// Externals holds the ExternalServices whose state may differ.
	Externals sets.Set[types.NamespacedName]
	// Interventions were added, edited or deleted, or have begun or ended.
	Interventions sets.Set[policy.InterventionRef]
}

// New returns an empty catalog for objects that no operator looks after, such as files.
func New() *Catalog {
	c := &Catalog{
		services: map[key]*policy.Service{}, servicesIn: index.Of[string, key]{}, serviceObjects: map[key]serviceObject{},
		externals: map[key]*external{}, externalsByCA: index.Of[key, key]{}, authorities: map[key]string{},
		slices: map[key]*slice{}, slicesOf: index.Of[key, key]{}, hosts: map[key]int{},
		policies: map[key]*v1alpha1.ResiliencePolicy{}, naming: index.Of[key, key]{}, fallingBackTo: index.Of[key, key]{},
		defaultsIn: index.Of[string, key]{}, clusterPolicies: map[string]*clusterPolicy{}, namespaceLabels: map[string]labels.Set{},
		schedule: newSchedule(), tenants: map[string]*tenant{}, unjudged: sets.Set[string]{}, refused: map[key]*policy.Service{},
		draining: map[string]int{},
	}
	c.TakeChanges()
	return c
}

// NewLive returns an empty catalog for the operator, in which an ExternalService has no
// Service until one has really been created.
func NewLive() *Catalog {
	c := New()
	c.live = true
	return c
}

// Put adds or replaces an object. Kinds that policy does not depend on are ignored.
func (c *Catalog) Put(object any) { c.set(object, true) }

// Delete removes the object of this kind and name.
func (c *Catalog) Delete(object any) { c.set(object, false) }

func (c *Catalog) set(object any, exists bool) {
	switch o := object.(type) {
	case *v1alpha1.ResiliencePolicy:
		c.setPolicy(keyOf(o), orNil(o, exists))
	case *v1alpha1.ClusterResiliencePolicy:
		c.setClusterPolicy(o.Name, orNil(o, exists))
	case *v1alpha1.ExternalService:
		c.setExternal(keyOf(o), orNil(o, exists))
	case *v1alpha1.FaultDrill:
		c.setDrill(o, exists)
	case *v1alpha1.ResilienceOverride:
		c.setOverride(o, exists)
	case *corev1.Service:
		c.setService(keyOf(o), orNil(o, exists))
	case *discoveryv1.EndpointSlice:
		c.setSlice(keyOf(o), orNil(o, exists))
	case *corev1.Namespace:
		c.setNamespace(o.Name, orNil(o, exists))
	case *corev1.ConfigMap:
		c.setAuthority(keyOf(o), orNil(o, exists))
	}
}

// TakeChanges returns what has been touched, and starts afresh.
func (c *Catalog) TakeChanges() Changes {
	taken := c.changes
	c.changes = Changes{
		Services: sets.Set[key]{}, Endpoints: sets.Set[key]{}, Policies: sets.Set[policy.Ref]{}, Externals: sets.Set[key]{},
		Interventions: sets.Set[policy.InterventionRef]{},
	}
	return taken
}

// Services lists, in order, every Service that exists or that a policy names.
func (c *Catalog) Services() []types.NamespacedName {
	all := sets.KeySet(c.services).Union(sets.KeySet(c.naming))
	return slices.SortedFunc(maps.Keys(all), CompareKeys)
}

// Inputs gathers what the resolver needs for one Service, which need not exist.
func (c *Catalog) Inputs(service types.NamespacedName) policy.Inputs {
	in := policy.Inputs{Key: service, Service: cmp.Or(c.refused[service], c.services[service])}
	in.Interventions = c.schedule.on(service, in.Service != nil)
	for p := range c.naming[service] {
		in.Policies = append(in.Policies, c.policies[p])
	}
	if in.Service == nil {
		slices.SortFunc(in.Policies, compareObjects)
		return in
	}
	for _, p := range in.Policies {
		for _, fallback := range policy.FallbacksOf(p) {
			if s := c.services[fallback]; s != nil {
				if in.Fallbacks == nil {
					in.Fallbacks = map[key]*policy.Service{}
				}
				in.Fallbacks[fallback] = s
			}
		}
	}
	for p := range c.defaultsIn[service.Namespace] {
		in.Policies = append(in.Policies, c.policies[p])
	}
	for _, p := range c.clusterPolicies {
		if c.selects(p, service.Namespace) {
			in.ClusterPolicies = append(in.ClusterPolicies, p.object)
		}
	}
	slices.SortFunc(in.Policies, compareObjects)
	slices.SortFunc(in.ClusterPolicies, compareObjects)
	return in
}

// CompareKeys orders by namespace, then name.
func CompareKeys(a, b types.NamespacedName) int {
	return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
}

func compareObjects[O metav1.Object](a, b O) int { return CompareKeys(keyOf(a), keyOf(b)) }

func keyOf(object metav1.Object) key {
	return key{Namespace: object.GetNamespace(), Name: object.GetName()}
}

func orNil[T any](object *T, exists bool) *T {
	if !exists {
		return nil
	}
	return object
}
