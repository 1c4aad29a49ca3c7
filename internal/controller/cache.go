// Package controller connects the compiler to a cluster: it watches the objects, publishes what
// they compile to, and writes status and the objects that ours own.
package controller

import (
	"maps"
	"runtime"
	"slices"
	"strings"
	"unique"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"mamparo.dev/mamparo/api/v1alpha1"
	"mamparo.dev/mamparo/internal/catalog"
	"mamparo.dev/mamparo/internal/policy"
)

// CacheOptions keep only what the operator reads, which is a small part of most objects.
// So a cached Service, EndpointSlice or ConfigMap must never be written back whole.
func CacheOptions(namespace string) cache.Options {
	return cache.Options{
		DefaultTransform: trim,
		ByObject: map[client.Object]cache.ByObject{
			&coordinationv1.Lease{}: {Namespaces: map[string]cache.Config{namespace: {}}},
		},
	}
}

func trim(cached any) (any, error) {
	if object, ok := cached.(metav1.Object); ok && object.GetManagedFields() != nil {
		object.SetManagedFields(nil)
	}
	switch o := cached.(type) {
	case *corev1.Service:
		maps.DeleteFunc(o.Annotations, func(key, _ string) bool { return !slices.Contains(policy.TopologyAnnotations, key) })
	case *corev1.ConfigMap:
		ca := o.Data[v1alpha1.CAKey]
		o.Annotations, o.Data, o.BinaryData = nil, nil, nil
		if ca != "" {
			o.Data = map[string]string{v1alpha1.CAKey: sharedCopy(o, ca)}
		}
	case *discoveryv1.EndpointSlice:
		o.Annotations, o.OwnerReferences = nil, nil
		for i, endpoint := range o.Endpoints {
			o.Endpoints[i] = discoveryv1.Endpoint{Addresses: endpoint.Addresses, Conditions: endpoint.Conditions}
		}
	}
	return cached, nil
}

// sharedCopy keeps a CA bundle once, though tools such as trust-manager put it in every namespace.
// Of one that is too large, only that fact is kept.
func sharedCopy(holder *corev1.ConfigMap, ca string) string {
	if len(ca) > catalog.MaxCABytes {
		ca = strings.Repeat("-", catalog.MaxCABytes+1)
	}
	handle := unique.Make(ca)
	// The copy is shared only while a handle is reachable.
	runtime.AddCleanup(holder, func(unique.Handle[string]) {}, handle)
	return handle.Value()
}
