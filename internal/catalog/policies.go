package catalog

import (
	"fmt"
	"maps"
	"reflect"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	"mamparo.dev/mamparo/api/v1alpha1"
	"mamparo.dev/mamparo/internal/policy"
)

// Policy returns a policy of either kind, or nil. invalid says why its spec is not in force.
func (c *Catalog) Policy(ref policy.Ref) (object metav1.Object, invalid error) {
	if ref.IsCluster() {
		if p := c.clusterPolicies[ref.Name]; p != nil {
			return p.object, p.invalid
		}
	} else if p := c.claim(ref.Namespace, claimKey{name: ref.Name}); p != nil {
		if p.refusal != nil && p.former != nil {
			return p.policy, fmt.Errorf("%w; generation %d still serves", p.refusal, p.former.policy.Generation)
		}
		return p.policy, p.refusal
	}
	return nil, nil
}

// IsDefault reports whether a policy names no Service.
func (c *Catalog) IsDefault(ref policy.Ref) bool {
	p := c.claim(ref.Namespace, claimKey{name: ref.Name})
	return p == nil || p.targets == nil
}

// sameRevision is true of two copies of an object that differ only in status or labels.
// Files carry no generation, so the specs are compared too.
func sameRevision(a, b metav1.Object, specA, specB any) bool {
	return a.GetUID() == b.GetUID() && a.GetGeneration() == b.GetGeneration() &&
		a.GetCreationTimestamp().Time.Equal(b.GetCreationTimestamp().Time) && reflect.DeepEqual(specA, specB)
}

func (c *Catalog) setPolicy(k key, p *v1alpha1.ResiliencePolicy) {
	at := claimKey{name: k.Name}
	var next *claim
	if p != nil {
		if old := c.claim(k.Namespace, at); old != nil && sameRevision(old.policy, p, &old.policy.Spec, &p.Spec) {
			return
		}
		next = policyClaim(p)
	}
	c.changes.Policies.Insert(policy.Ref(k))
	c.setClaim(k.Namespace, at, next)
	c.enforce(k, p)
}

// enforce makes a revision of a policy, or none, the one in force.
func (c *Catalog) enforce(k key, p *v1alpha1.ResiliencePolicy) {
	old := c.policies[k]
	if old == p {
		return
	}
	if old != nil {
		delete(c.policies, k)
		c.indexPolicy(old, false)
	}
	if p != nil {
		c.policies[k] = p
		c.indexPolicy(p, true)
	}
}

func (c *Catalog) indexPolicy(p *v1alpha1.ResiliencePolicy, member bool) {
	k := keyOf(p)
	if len(p.Spec.TargetRefs) == 0 {
		c.defaultsIn.Set(p.Namespace, k, member)
		c.touchNamespace(p.Namespace)
	}
	for _, ref := range p.Spec.TargetRefs {
		c.naming.Set(policy.TargetOf(p, ref), k, member)
	}
	for _, fallback := range policy.FallbacksOf(p) {
		c.fallingBackTo.Set(fallback, k, member)
	}
	c.touchTargets(p)
}

func (c *Catalog) touchTargets(p *v1alpha1.ResiliencePolicy) {
	for _, ref := range p.Spec.TargetRefs {
		c.changes.Services.Insert(policy.TargetOf(p, ref))
	}
}

func (c *Catalog) touchNamespace(namespace string) {
	maps.Copy(c.changes.Services, c.servicesIn[namespace])
}

type clusterPolicy struct {
	object *v1alpha1.ClusterResiliencePolicy
	// invalid is set for a stored selector that the CRD's schema would refuse. It selects nothing.
	invalid  error
	selector labels.Selector
}

func (c *Catalog) setClusterPolicy(name string, object *v1alpha1.ClusterResiliencePolicy) {
	old := c.clusterPolicies[name]
	if old != nil && object != nil && sameRevision(old.object, object, &old.object.Spec, &object.Spec) {
		return
	}
	c.changes.Policies.Insert(policy.Ref{Name: name})
	delete(c.clusterPolicies, name)
	var p *clusterPolicy
	if object != nil {
		p = newClusterPolicy(object)
		c.clusterPolicies[name] = p
	}
	// A namespace with no Services has a share too.
	for namespace := range sets.KeySet(c.servicesIn).Union(sets.KeySet(c.tenants)) {
		if c.selects(old, namespace) || c.selects(p, namespace) {
			c.reopen(namespace).allStale = true
			c.touchNamespace(namespace)
		}
	}
}

func newClusterPolicy(object *v1alpha1.ClusterResiliencePolicy) *clusterPolicy {
	selector, err := object.Spec.NamespaceSelector.Parse()
	if err != nil {
		return &clusterPolicy{object: object, invalid: fmt.Errorf("spec.namespaceSelector: %w", err)}
	}
	return &clusterPolicy{object: object, selector: selector}
}

func (c *Catalog) selects(p *clusterPolicy, namespace string) bool {
	if p == nil || p.invalid != nil {
		return false
	}
	set := c.namespaceLabels[namespace]
	if set == nil && !p.selector.Empty() {
		set = labelsOf(namespace, nil)
	}
	return p.selector.Matches(set)
}

// labelsOf adds the label that the API server gives every namespace, and that files lack.
func labelsOf(namespace string, own map[string]string) labels.Set {
	return labels.Merge(own, labels.Set{corev1.LabelMetadataName: namespace})
}

func (c *Catalog) setNamespace(name string, object *corev1.Namespace) {
	if object == nil {
		delete(c.namespaceLabels, name)
	} else if set := labelsOf(name, object.Labels); !maps.Equal(set, c.namespaceLabels[name]) {
		c.namespaceLabels[name] = set
	} else {
		return
	}
	c.reopen(name).allStale = true
	c.touchNamespace(name)
}
