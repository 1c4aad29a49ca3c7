// Package policytest generates objects that the CRDs accept, for property tests.
// Values lean towards the edges of what is allowed, and text towards what needs escaping.
package policytest

import (
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"pgregory.net/rapid"

	"mamparo.dev/mamparo/api/v1alpha1"
)

// The names that generated objects use, few enough to collide often.
var (
	Namespaces      = []string{"shop", "batch", "web"}
	ServiceNames    = []string{"quotes", "backup"}
	ServiceAccounts = []string{"worker", "cron"}
	portNames       = []string{"http", "http2", "grpc", "db"}
)

// Services returns a Service of each name in each namespace, with a port of each protocol.
func Services() []*corev1.Service {
	var services []*corev1.Service
	for n, namespace := range Namespaces {
		for s, name := range ServiceNames {
			service := &corev1.Service{Namespace: namespace, Name: name}
			service.Spec.ClusterIP = fmt.Sprintf("10.96.%d.%d", n+1, s+1)
			for p, port := range portNames {
				service.Spec.Ports = append(service.Spec.Ports, corev1.ServicePort{Name: port, Port: int32(80 + p)})
			}
			services = append(services, service)
		}
	}
	return services
}

// Objects draws a few policies of both kinds, for Services.
func Objects(t *rapid.T) []metav1.Object {
	var objects []metav1.Object
	for i := range rapid.IntRange(1, 6).Draw(t, "policies") {
		objects = append(objects, Policy(t, fmt.Sprintf("policy-%d", i)))
	}
	for i := range rapid.IntRange(0, 2).Draw(t, "cluster policies") {
		objects = append(objects, ClusterPolicy(t, fmt.Sprintf("cluster-%d", i)))
	}
	return objects
}

// Policy draws a ResiliencePolicy in one of Namespaces.
func Policy(t *rapid.T, name string) *v1alpha1.ResiliencePolicy {
	p := &v1alpha1.ResiliencePolicy{ObjectMeta: objectMeta(t, oneOf(t, Namespaces...), name)}
	p.SetGroupVersionKind(v1alpha1.GroupVersion.WithKind("ResiliencePolicy"))
	spec := &p.Spec
	spec.Blocks = blocks(t)
	spec.Enabled = rarely(t, func() bool { return oneOf(t, false, true) })
	spec.Callers = rarely(t, func() v1alpha1.Callers {
		return v1alpha1.Callers{ServiceAccounts: []v1alpha1.Subdomain{v1alpha1.Subdomain(oneOf(t, ServiceAccounts...))}}
	})
	for range oneOf(t, 1, 1, 2, 0) {
		spec.TargetRefs = append(spec.TargetRefs, v1alpha1.TargetRef{
			Kind:        "Service",
			Name:        v1alpha1.Label(oneOf(t, ServiceNames...)),
			Namespace:   v1alpha1.Label(oneOf(t, "", "", Namespaces[0])),
			SectionName: v1alpha1.Label(oneOf(t, "", "", "", oneOf(t, portNames...))),
		})
	}
	if len(spec.TargetRefs) == 0 {
		return p
	}
	spec.Protocol = rarely(t, func() v1alpha1.Protocol { return oneOf[v1alpha1.Protocol](t, "http", "GRPC", "http2", "tcp") })
	spec.Fallback = maybe(t, func() v1alpha1.Fallback { return fallback(t) })
	for _, name := range subset(t, "search", "watch", "default", "0") {
		spec.Routes = append(spec.Routes, route(t, name))
	}
	return p
}

// ClusterPolicy draws a ClusterResiliencePolicy.
func ClusterPolicy(t *rapid.T, name string) *v1alpha1.ClusterResiliencePolicy {
	p := &v1alpha1.ClusterResiliencePolicy{ObjectMeta: objectMeta(t, "", name)}
	p.SetGroupVersionKind(v1alpha1.GroupVersion.WithKind("ClusterResiliencePolicy"))
	p.Spec.NamespaceSelector = rarely(t, func() v1alpha1.LabelSelector {
		return v1alpha1.LabelSelector{MatchLabels: map[string]v1alpha1.LabelValue{corev1.LabelMetadataName: v1alpha1.LabelValue(oneOf(t, Namespaces...))}}
	})
	p.Spec.Defaults = maybe(t, func() v1alpha1.Blocks { return blocks(t) })
	p.Spec.Limits = maybe(t, func() v1alpha1.Limits {
		return v1alpha1.Limits{
			MaxRequestTimeout:     positive(t),
			MaxRetries:            number(t, 0, 1, 3, 10),
			MaxRetryBudgetPercent: number(t, 1, 10, 100),
			AllowOptOut:           flag(t),
			ExemptNamespaces:      subset[v1alpha1.Label](t, "batch"),
		}
	})
	return p
}

func objectMeta(t *rapid.T, namespace, name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: namespace, Name: name, CreationTimestamp: metav1.Unix(oneOf[int64](t, 1e9, 1e9+1, 1e9+2), 0)}
}

func blocks(t *rapid.T) v1alpha1.Blocks {
	return v1alpha1.Blocks{
		Timeout: maybe(t, func() v1alpha1.Timeout {
			timeout := v1alpha1.Timeout{Switch: toggle(t), Connect: positive(t), StreamIdle: duration(t), ConnectionIdle: duration(t)}
			timeout.PerTry, timeout.Request = ordered(duration(t), duration(t))
			return timeout
		}),
		Retry: maybe(t, func() v1alpha1.Retry { return retry(t) }),
		Bulkhead: maybe(t, func() v1alpha1.Bulkhead {
			limit := func() *int32 { return number(t, 1, 100, 1<<31-1) }
			return v1alpha1.Bulkhead{Switch: toggle(t), MaxRequests: limit(), MaxPendingRequests: limit(), MaxConnections: limit()}
		}),
		OutlierDetection: maybe(t, func() v1alpha1.OutlierDetection {
			return v1alpha1.OutlierDetection{
				Switch: toggle(t), ConsecutiveFailures: number(t, 1, 5, 10000), FailurePercent: number(t, 1, 80, 100),
				EjectFor: positive(t), MaxEjectedPercent: number(t, 1, 50),
			}
		}),
		CircuitBreaker: maybe(t, func() v1alpha1.CircuitBreaker {
			breaker := v1alpha1.CircuitBreaker{
				Switch: toggle(t), ConsecutiveFailures: number(t, 0, 1, 10000), FailurePercent: number(t, 0, 1, 100),
				Window: positive(t), MinRequests: number(t, 1, 1000000), OpenFor: positive(t), Probes: number(t, 1, 100),
				Shared: maybe(t, func() v1alpha1.SharedBreaker {
					return v1alpha1.SharedBreaker{Switch: toggle(t), Quorum: number(t, 1, 2, 100)}
				}),
			}
			if run := breaker.ConsecutiveFailures; run != nil && *run == 0 {
				breaker.FailurePercent = nil
			}
			return breaker
		}),
	}
}

func retry(t *rapid.T) v1alpha1.Retry {
	r := v1alpha1.Retry{
		Switch: toggle(t), MaxRetries: number(t, 0, 1, 2, 10), MaxRetryAfter: duration(t), Hedge: flag(t),
		Budget:               maybe(t, func() v1alpha1.RetryBudget { return v1alpha1.RetryBudget{Percent: number(t, 1, 20, 100)} }),
		IdempotencyKeyHeader: maybe(t, func() v1alpha1.HeaderName { return oneOf(t, headerNames...) }),
		Backoff: maybe(t, func() (backoff v1alpha1.Backoff) {
			backoff.Base, backoff.Max = ordered(positive(t), positive(t))
			return backoff
		}),
	}
	for _, condition := range subset(t, "5xx", "200", "429", "599", "reset", "timeout", "connect-failure",
		"cancelled", "deadline-exceeded", "internal", "resource-exhausted", "unavailable") {
		r.RetryOn = append(r.RetryOn, oneOf(t, intstr.Parse(condition), intstr.FromString(condition)))
	}
	return r
}

var headerNames = []v1alpha1.HeaderName{"Idempotency-Key", "host", "content-length", "X-%REQ%", "x.a*b+|$^"}

func fallback(t *rapid.T) v1alpha1.Fallback {
	return v1alpha1.Fallback{
		Switch: toggle(t),
		Service: maybe(t, func() v1alpha1.FallbackService {
			return v1alpha1.FallbackService{
				Name: v1alpha1.Label(oneOf(t, "backup", "backup", "quotes", "absent")),
				Port: new(oneOf[int32](t, 80, 81, 82, 83, 9)), ForwardHeaders: subset(t, headerNames...),
			}
		}),
		LastKnownGood: maybe(t, func() v1alpha1.LastKnownGood {
			return v1alpha1.LastKnownGood{MaxAge: positive(t), IgnoreHeaders: subset(t, headerNames...)}
		}),
		Response: maybe(t, func() v1alpha1.FixedResponse {
			return v1alpha1.FixedResponse{
				Status:      number(t, 200, 404, 599),
				ContentType: oneOf(t, "", "application/json", `a/%REQ(x)% "]]`),
				Body:        oneOf(t, "", `{"quotes":[]}`, "]] %DURATION% \"\\\n\té"),
			}
		}),
	}
}

func route(t *rapid.T, name string) v1alpha1.Route {
	r := v1alpha1.Route{
		Name: v1alpha1.Label(name), Streaming: flag(t), Idempotent: flag(t), Blocks: blocks(t),
		Fallback: maybe(t, func() v1alpha1.Fallback { return fallback(t) }),
	}
	if oneOf(t, false, false, false, true) {
		return r
	}
	r.Match = &v1alpha1.RouteMatch{}
	paths := []v1alpha1.Path{"/", "/search", "/a/", "//", "/a//b", `/(%2F[*+.\$`, "/a;b=%"}
	switch oneOf(t, "path", "prefix", "grpc", "any") {
	case "path":
		r.Match.Path = oneOf(t, paths...)
	case "prefix":
		r.Match.PathPrefix = oneOf(t, paths...)
	case "grpc":
		r.Match.GRPC = &v1alpha1.GRPCMatch{Service: "shop.v1.Quotes", Method: oneOf(t, "", "Get")}
	}
	if r.Match.GRPC == nil {
		r.Match.Methods = subset[v1alpha1.Method](t, "GET", "POST", "PUT", "CONNECT", "M-SEARCH")
	}
	for _, header := range subset(t, headerNames[1:]...) {
		r.Match.Headers = append(r.Match.Headers, v1alpha1.HeaderMatch{Name: header, Value: oneOf(t, "", "gold", `(.*[ %A% \`)})
	}
	return r
}

var positiveDurations = []string{"1ms", "25ms", "300ms", "2s", "1m30s", "24h", "99999h99999h99999h99999h"}

func positive(t *rapid.T) *v1alpha1.PositiveDuration {
	return maybe(t, func() v1alpha1.PositiveDuration { return v1alpha1.PositiveDuration(oneOf(t, positiveDurations...)) })
}

func duration(t *rapid.T) *v1alpha1.Duration {
	return maybe(t, func() v1alpha1.Duration { return v1alpha1.Duration(oneOf(t, append(positiveDurations, "0s")...)) })
}

func ordered[D ~string](a, b *D) (shorter, longer *D) {
	length := func(text *D) time.Duration {
		d, _ := time.ParseDuration(string(*text))
		return d
	}
	if a != nil && b != nil && length(a) > length(b) {
		return b, a
	}
	return a, b
}

func toggle(t *rapid.T) v1alpha1.Switch {
	return v1alpha1.Switch{Enabled: rarely(t, func() bool { return oneOf(t, false, true) })}
}

func flag(t *rapid.T) *bool { return maybe(t, func() bool { return oneOf(t, false, true) }) }

func number(t *rapid.T, values ...int32) *int32 {
	return maybe(t, func() int32 { return oneOf(t, values...) })
}

func oneOf[T any](t *rapid.T, values ...T) T { return rapid.SampledFrom(values).Draw(t, "value") }

func subset[T any](t *rapid.T, values ...T) []T {
	var chosen []T
	for _, value := range values {
		if oneOf(t, false, false, true) {
			chosen = append(chosen, value)
		}
	}
	return chosen
}

func maybe[T any](t *rapid.T, draw func() T) *T {
	if oneOf(t, false, true) {
		return new(draw())
	}
	return nil
}

func rarely[T any](t *rapid.T, draw func() T) *T {
	if oneOf(t, false, false, false, false, true) {
		return new(draw())
	}
	return nil
}
