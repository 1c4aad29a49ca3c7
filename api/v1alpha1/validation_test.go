package v1alpha1_test

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"pgregory.net/rapid"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	apiextensionsv1 "k8s.io/apiextensions-api/pkg/apis/apiextensions/v1"

	"mamparo.dev/mamparo/internal/policy/policytest"
	"mamparo.dev/mamparo/internal/testenv"
)

const target = "targetRefs: [{kind: Service, name: quotes}], "

func route(fields string) string { return target + "routes: [{name: r, " + fields + "}]" }

func expression(fields string) string {
	return "namespaceSelector: {matchExpressions: [{" + fields + "}]}"
}

// refusals maps a kind to specs, and each spec to words that its refusal must hold.
var refusals = map[string]map[string][]string{
	"ResiliencePolicy": {
		"timeout: {request: 1s, perTry: 2s}":                          {"spec.timeout.perTry", "perTry must not be longer than request"},
		"timeout: {request: 1.5s}":                                    {"spec.timeout.request", "such as 250ms"},
		"timeout: {request: -1s}":                                     {"spec.timeout.request", "such as 250ms"},
		"timeout: {request: '30'}":                                    {"spec.timeout.request", "such as 250ms"},
		"timeout: {request: 30}":                                      {"spec.timeout.request", "string"},
		"timeout: {connect: 0s}":                                      {"spec.timeout.connect", "above zero"},
		"retry: {backoff: {base: 1s, max: 10ms}}":                     {"spec.retry.backoff.base", "base must not be longer than max"},
		"retry: {maxRetries: 11}":                                     {"spec.retry.maxRetries", "10"},
		"retry: {maxRetries: -1}":                                     {"spec.retry.maxRetries", "0"},
		"retry: {retryOn: [5xx, 600]}":                                {"spec.retry.retryOn[1]", "status from 200 to 599"},
		"retry: {retryOn: ['999']}":                                   {"spec.retry.retryOn[0]", "status from 200 to 599"},
		"retry: {retryOn: [4xx]}":                                     {"spec.retry.retryOn[0]", "status from 200 to 599"},
		"retry: {retryOn: [not-found]}":                               {"spec.retry.retryOn[0]", "gRPC code"},
		"retry: {retryOn: []}":                                        {"spec.retry.retryOn"},
		"retry: {budget: {percent: 101}}":                             {"spec.retry.budget.percent"},
		"retry: {idempotencyKeyHeader: 'a b'}":                        {"spec.retry.idempotencyKeyHeader", "HTTP header name"},
		"retry: {idempotencyKeyHeader: X-Envoy-A}":                    {"belong to the proxy"},
		"retry: {attempts: 3}":                                        {"unknown field", "spec.retry.attempts"},
		"bulkhead: {maxRequests: 0}":                                  {"spec.bulkhead.maxRequests"},
		"outlierDetection: {maxEjectedPercent: 51}":                   {"spec.outlierDetection.maxEjectedPercent", "50"},
		"circuitBreaker: {consecutiveFailures: 0, failurePercent: 0}": {"spec.circuitBreaker", "cannot both be 0"},
		"fallback: {response: {}}":                                    {"spec.fallback", "needs targetRefs"},
		"routes: [{name: r}]":                                         {"spec.routes", "need targetRefs"},
		"protocol: http":                                              {"spec.protocol", "needs targetRefs"},
		"targetRefs: []":                                              {"spec.targetRefs"},
		"targetRefs: [{kind: Deployment, name: a}]":                   {"spec.targetRefs[0].kind", "Service"},
		"targetRefs: [" + strings.Repeat("{kind: Service, name: a},", 17) + "]":    {"spec.targetRefs", "16"},
		"callers: {serviceAccounts: []}":                                           {"spec.callers.serviceAccounts"},
		target + "routes: [{name: r}, {name: r}]":                                  {"spec.routes[1]", "Duplicate"},
		target + "routes: [" + routes(33) + "]":                                    {"spec.routes", "32"},
		target + "fallback: {response: {status: 204, body: a}}":                    {"spec.fallback.response.body", "cannot have a body"},
		target + `fallback: {response: {contentType: "a/b\r\nX: y"}}`:              {"spec.fallback.response.contentType"},
		target + "fallback: {response: {body: " + strings.Repeat("é", 2049) + "}}": {"spec.fallback.response.body", "4 KiB"},
		target + "fallback: {lastKnownGood: {ignoreHeaders: [Authorization]}}":     {"ignoreHeaders[0]", "credentials"},
		route("match: {path: /a, pathPrefix: /a}"):                                 {"spec.routes[0].match", "only one of"},
		route("match: {path: a}"):                                                  {"spec.routes[0].match.path", "begin with /"},
		route("match: {pathPrefix: '/a?b'}"):                                       {"spec.routes[0].match.pathPrefix", "no query"},
		route("match: {methods: [get]}"):                                           {"spec.routes[0].match.methods[0]", "capitals"},
		route("match: {grpc: {service: a.B}, methods: [GET]}"):                     {"spec.routes[0].match.methods", "grpc.method"},
		route("timeout: {request: 1s, perTry: 2s}"):                                {"spec.routes[0].timeout.perTry"},
	},
	"ClusterResiliencePolicy": {
		"defaults: {fallback: {}}":                          {"unknown field", "spec.defaults.fallback"},
		"defaults: {timeout: {request: 1s, perTry: 2s}}":    {"spec.defaults.timeout.perTry"},
		"limits: {maxRequestTimeout: 0s}":                   {"spec.limits.maxRequestTimeout", "above zero"},
		"namespaceSelector: {matchLabels: {'a b': c}}":      {"spec.namespaceSelector.matchLabels", "name of a label"},
		"namespaceSelector: {matchLabels: {a: 'b, c'}}":     {"spec.namespaceSelector.matchLabels.a"},
		expression("key: a/b/c, operator: Exists"):          {"matchExpressions[0].key", "name of a label"},
		expression("key: a, operator: Equals, values: [b]"): {"matchExpressions[0].operator", "NotIn"},
		expression("key: a, operator: In"):                  {"matchExpressions[0].values", "need values"},
		expression("key: a, operator: Exists, values: [b]"): {"matchExpressions[0].values", "take none"},
		expression("key: a, operator: In, values: ['*']"):   {"matchExpressions[0].values[0]"},
	},
	"ExternalService": {
		"host: 'https://api.example'":                               {"spec.host"},
		"host: api.example, plaintext: true, tls: {caConfigMap: a}": {"spec.tls", "plaintext"},
	},
}

func routes(count int) string {
	var text strings.Builder
	for i := range count {
		fmt.Fprintf(&text, "{name: r%d, match: {}},", i)
	}
	return text.String()
}

func TestAPIServer(t *testing.T) {
	server := testenv.StartAPIServer(t)
	create := func(t *testing.T, kind, spec string) error {
		var object unstructured.Unstructured
		text := "{apiVersion: mamparo.dev/v1alpha1, kind: " + kind + ", metadata: {name: a, namespace: default}, spec: {" + spec + "}}"
		require.NoError(t, yaml.Unmarshal([]byte(text), &object))
		return server.Client.Create(t.Context(), &object, client.DryRunAll, client.FieldValidation("Strict"))
	}

	t.Run("refuses bad values, naming the field", func(t *testing.T) {
		for kind, specs := range refusals {
			for spec, words := range specs {
				err := create(t, kind, spec)
				for _, word := range words {
					assert.ErrorContains(t, err, word, spec)
				}
			}
		}
	})

	t.Run("accepts the edges", func(t *testing.T) {
		for _, spec := range []string{
			"",
			"timeout: {request: 0s, perTry: 1h}",
			"timeout: {request: 1s, perTry: 1000ms}",
			"retry: {retryOn: [5xx, 408, '429', reset, timeout, unavailable]}",
			target + "routes: [" + routes(32) + "]",
			target + "fallback: {response: {body: " + strings.Repeat("a", 4096) + "}}",
		} {
			assert.NoError(t, create(t, "ResiliencePolicy", spec), spec)
		}
	})

	t.Run("accepts what property tests generate", func(t *testing.T) {
		for _, name := range policytest.Namespaces {
			require.NoError(t, server.Client.Create(t.Context(), &corev1.Namespace{Name: name}))
		}
		for seed := range 60 {
			for _, object := range rapid.Custom(policytest.Objects).Example(seed) {
				require.NoError(t, server.Client.Create(t.Context(), object.(client.Object), client.DryRunAll), "seed %d", seed)
			}
		}
	})

	t.Run("kubectl explain teaches a field", func(t *testing.T) {
		require.EventuallyWithT(t, func(t *assert.CollectT) {
			text, err := server.Kubectl("", "explain", "rp.spec.routes.timeout.perTry")
			require.NoError(t, err)
			assert.Contains(t, text, "bounds each try")
		}, testenv.Patience, testenv.Tick)
	})
}

func TestEveryFieldIsDescribedAndSpecHasNoDefaults(t *testing.T) {
	files, err := filepath.Glob(filepath.Join(testenv.Root(), "config", "crd", "bases", "*.yaml"))
	require.NoError(t, err)
	require.NotEmpty(t, files)
	var walk func(path string, schema apiextensionsv1.JSONSchemaProps)
	walk = func(path string, schema apiextensionsv1.JSONSchemaProps) {
		assert.NotEmpty(t, schema.Description, path)
		assert.Nil(t, schema.Default, path)
		fields := map[string]apiextensionsv1.JSONSchemaProps{}
		maps.Copy(fields, schema.Properties)
		if schema.Items != nil {
			maps.Copy(fields, schema.Items.Schema.Properties)
		}
		for name, field := range fields {
			walk(path+"."+name, field)
		}
	}
	for _, file := range files {
		text, err := os.ReadFile(file)
		require.NoError(t, err)
		var crd apiextensionsv1.CustomResourceDefinition
		require.NoError(t, yaml.Unmarshal(text, &crd))
		walk(crd.Name, crd.Spec.Versions[0].Schema.OpenAPIV3Schema.Properties["spec"])
	}
}
