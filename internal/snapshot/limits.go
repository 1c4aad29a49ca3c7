package snapshot

import (
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/types"

	"mamparo.dev/mamparo/api/v1alpha1"
	"mamparo.dev/mamparo/internal/catalog"
	"mamparo.dev/mamparo/internal/manifest"
	"mamparo.dev/mamparo/internal/policy"
	"mamparo.dev/mamparo/internal/policy/lint"
)

// ApplyLimits takes out of force what the operator would for being over a limit, and lists it.
// These are warnings, since a larger share may be granted elsewhere.
func (s *Snapshot) ApplyLimits() (problems []manifest.Problem) {
	s.Admit()
	for _, object := range s.Objects {
		key := types.NamespacedName{Namespace: object.Key.Namespace, Name: object.Key.Name}
		var err error
		switch kind := object.Key.Kind; kind {
		case "ResiliencePolicy":
			_, err = s.Policy(policy.Ref(key))
		case "Service", "ExternalService":
			problems = append(problems, localHost(object)...)
			err = s.ServiceRefusal(key)
		default:
			err = s.InterventionRefusal(policy.InterventionRef{Kind: policy.InterventionKind(kind), NamespacedName: key})
		}
		if errors.Is(err, catalog.ErrOverLimit) {
			problems = append(problems, manifest.Problem{
				Position: object.Position("spec"), Severity: manifest.Warning, Rule: lint.NoteRule(policy.ReasonOverLimit),
				Object: object.Key, Field: "spec", Message: "the operator would leave it out, because it is " + err.Error(),
			})
		}
	}
	return problems
}

// RuleLocalHost is a warning only, since the file may be for mamparo run.
const RuleLocalHost = "local-host"

func localHost(object manifest.Object) []manifest.Problem {
	if external, ok := object.Value.(*v1alpha1.ExternalService); ok {
		if err := catalog.CheckHost(external.Spec.Host); err != nil {
			problem := refusal(object, fmt.Errorf("%w; only mamparo run accepts it", err))
			problem.Severity, problem.Rule = manifest.Warning, RuleLocalHost
			return []manifest.Problem{problem}
		}
	}
	return nil
}
