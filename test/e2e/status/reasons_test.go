package status_test

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"mamparo.dev/mamparo/api/v1alpha1"
	"mamparo.dev/mamparo/test/harness"
)

func TestEachTargetProblemHasItsReasonAndClearsOnceFixed(t *testing.T) {
	t.Parallel()
	ns := harness.NewNamespace(t)
	service := func(spec string) {
		ns.Apply("apiVersion: v1\nkind: Service\nmetadata: {name: quotes}\nspec: {" + spec + "}")
	}

	policy := newPolicy(t, ns, "quotes", "targetRefs: [{kind: Service, name: quotes, sectionName: api}], retry: {}").await(progressing, "TargetNotFound")
	assert.Equal(t, metav1.ConditionFalse, policy.condition(v1alpha1.ConditionAccepted).Status)

	service("clusterIP: None, ports: [{name: api, port: 80}]")
	policy.await(stalled, "HeadlessService")

	ns.Kubectl("delete", "service", "quotes")
	service("ports: [{name: other, port: 80}]")
	policy.await(progressing, "PortNotFound")

	service("ports: [{name: api, port: 80}]")
	assert.Contains(t, policy.await(ready, "UnsupportedProtocol").message(), "retry: left out, because port 80 is treated as TCP: set the port's appProtocol")

	service("ports: [{name: api, port: 80, appProtocol: http}]")
	policy = policy.await(ready, "NoProxies")
	assert.Equal(t, []v1alpha1.TargetStatus{{Namespace: ns.Name, Name: "quotes", Port: 80, Protocol: "http"}}, policy.status().Targets)
	assert.Equal(t, metav1.ConditionTrue, policy.condition(v1alpha1.ConditionAccepted).Status)

	policy = policy.apply(onQuotes+"fallback: {service: {name: backup}}").await(progressing, "FallbackNotFound")
	ns.Service("backup")
	policy.await(ready, "NoProxies")
}

func TestStatusListsThirtyTwoTargetsAndCountsTheRest(t *testing.T) {
	t.Parallel()
	ns := harness.NewNamespace(t)
	policy := newPolicy(t, ns, "team", "outlierDetection: {}").await(ready, "NoServices")
	ns.CustomService("many", func(service *corev1.Service) {
		for port := range int32(39) {
			service.Spec.Ports = append(service.Spec.Ports, corev1.ServicePort{Name: fmt.Sprint("http-", port), Port: 1000 + port})
		}
	})
	ns.CustomService("sticky", func(service *corev1.Service) { service.Spec.SessionAffinity = corev1.ServiceAffinityClientIP })

	status := policy.await(ready, "Unsupported").status()
	assert.Len(t, status.Targets, 32)
	assert.EqualValues(t, 9, status.MoreTargets)
	assert.Equal(t, "sticky", status.Targets[0].Name, "those with notes come first")
}

func TestKubectlAnswersWhetherItIsWorking(t *testing.T) {
	t.Parallel()
	ns := harness.NewNamespace(t)
	failing := ns.Backend(harness.Answer(503, "down"))
	quotes := ns.Service("quotes", failing)
	app := ns.Sidecar()

	for retries := range 3 {
		ns.Apply(harness.PolicyYAML(t, "quotes", fmt.Sprintf("{%s retry: {maxRetries: %d}}", onQuotes, retries)))
		ns.Kubectl("wait", "--for=condition=Ready", "--timeout=1m", "rp/quotes")
		assert.Equal(t, retries+1, tries(app, quotes, failing))
	}

	assert.Regexp(t, `^NAME READY REASON PROXIES MESSAGE AGE quotes True Acknowledged 1 acknowledged by 1 proxy \w+$`,
		strings.Join(strings.Fields(ns.Kubectl("get", "rp")), " "))
	assert.Contains(t, ns.Kubectl("get", "mamparo", "-o", "name"), "resiliencepolicy.mamparo.dev/quotes")
}

func TestASilentProxyDelaysReadyOnlyUntilTheDeadline(t *testing.T) {
	t.Parallel()
	ns := harness.NewNamespace(t)
	ns.Service("quotes")
	ns.Sidecar()
	frozen := ns.Sidecar()
	frozen.Signal(syscall.SIGSTOP)
	defer frozen.Signal(syscall.SIGCONT)

	policy := newPolicy(t, ns, "quotes", onQuotes+"retry: {}").await(progressing, "Pending")

	assert.EqualValues(t, 1, *policy.await(ready, "ProxiesSilent").status().Proxies)
}

func TestAnExternalServiceOwnsItsService(t *testing.T) {
	t.Parallel()
	ns := harness.NewNamespace(t)
	ctx := t.Context()
	owned := func(t require.TestingT) (service corev1.Service) {
		require.NoError(t, ns.Cluster.Client.Get(ctx, client.ObjectKey{Namespace: ns.Name, Name: "rates"}, &service))
		return service
	}
	theirs := ns.Service("rates")
	rates := newObject(t, ns.Cluster, "ExternalService", ns.Name, "rates", "host: rates.test, tls: {caConfigMap: ca}").await(stalled, "ServiceConflict")
	assert.Equal(t, theirs.ResourceVersion, owned(t).ResourceVersion, "a Service that is not ours is left alone")

	ns.Kubectl("label", "extsvc/rates", "app.kubernetes.io/instance=shop")
	ns.Kubectl("annotate", "extsvc/rates", "argocd.argoproj.io/tracking-id=shop")
	ns.Kubectl("delete", "service", "rates")
	rates.await(progressing, "CANotFound")
	ns.Kubectl("create", "configmap", "ca", "--from-literal=ca.crt=garbage")
	rates.await(stalled, "Invalid")
	rates = rates.apply("host: rates.test").await(ready, "NoProxies")
	service := owned(t)
	assert.True(t, metav1.IsControlledBy(&service, rates))
	assert.Empty(t, service.Labels, "or Argo CD would prune it")
	assert.Empty(t, service.Annotations)

	ns.Kubectl("patch", "service", "rates", "--type=merge", "--patch", `{"spec": {"selector": {"a": "b"}, "ports": [{"port": 1}]}}`)
	harness.Eventually(t, func(t *assert.CollectT) { assert.Equal(t, service.Spec, owned(t).Spec) })
}
