package snapshot

import (
	"reflect"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"mamparo.dev/mamparo/api/v1alpha1"
	"mamparo.dev/mamparo/internal/manifest"
	"mamparo.dev/mamparo/internal/policy"
)

// UndecidedSelector is a ClusterResiliencePolicy whose reach the objects cannot show, for want of Namespaces.
type UndecidedSelector struct {
	Policy *v1alpha1.ClusterResiliencePolicy
	// lacking is one of those Namespaces, unless the objects speak of none at all.
	lacking string
}

func (u UndecidedSelector) String() string {
	text := "the files lack Namespaces whose labels ClusterResiliencePolicy " + u.Policy.Name + " selects by"
	if u.lacking != "" {
		text += ", such as " + u.lacking
	}
	return text
}

// UndecidedSelectors is for objects from files alone, before any Service is assumed.
func (s *Snapshot) UndecidedSelectors() []UndecidedSelector {
	services, lacking := s.Services(), ""
	for _, service := range services {
		if !s.Has(manifest.Key{Kind: "Namespace", Name: service.Namespace}) {
			lacking = service.Namespace
			break
		}
	}
	noneKnown := len(services) == 0 && !slices.ContainsFunc(s.Objects, func(o manifest.Object) bool { return o.Key.Kind == "Namespace" })
	// A namespace has its name as a label, whether or not its object is at hand.
	needsObject := func(r labels.Requirement) bool {
		return noneKnown || lacking != "" && r.Key() != corev1.LabelMetadataName
	}
	var undecided []UndecidedSelector
	for _, object := range s.Objects {
		p, ok := object.Value.(*v1alpha1.ClusterResiliencePolicy)
		if !ok {
			continue
		}
		// A selector that does not parse is among the Refusals.
		if selector, err := p.Spec.NamespaceSelector.Parse(); err == nil {
			if requirements, _ := selector.Requirements(); slices.ContainsFunc(requirements, needsObject) {
				undecided = append(undecided, UndecidedSelector{p, lacking})
			}
		}
	}
	return undecided
}

// HasSame reports whether the snapshot holds a policy of the same name and spec.
func (s *Snapshot) HasSame(p *v1alpha1.ClusterResiliencePolicy) bool {
	object := s.byKey[KeyOf(policy.Ref{Name: p.Name})]
	return object != nil && reflect.DeepEqual(object.Value.(*v1alpha1.ClusterResiliencePolicy).Spec, p.Spec)
}
