package outage

import (
	"cmp"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"mamparo.dev/mamparo/internal/envoy/guard"
	"mamparo.dev/mamparo/internal/testenv"
	"mamparo.dev/mamparo/test/harness"
)

// greet answers a connection only after its caller has finished sending.
func greet(calls *atomic.Int64) func(net.Conn) {
	return func(conn net.Conn) {
		// Of two connections that race, one is closed unused.
		if name, _ := io.ReadAll(conn); len(name) > 0 {
			calls.Add(1)
			fmt.Fprintf(conn, "hello %s", name)
		}
	}
}

func greeted(t *testing.T, app *harness.Sidecar, service *harness.Service) error {
	conn, err := app.DialContext(t.Context(), "tcp", service.Address())
	if err != nil {
		return err
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(testenv.Patience))
	fmt.Fprint(conn, "app")
	_ = conn.(*net.TCPConn).CloseWrite()
	if answer, err := io.ReadAll(conn); err != nil || string(answer) != "hello app" {
		return fmt.Errorf("got %q: %w", answer, err)
	}
	return nil
}

// generation is the pods of one rollout. They are more than a call has tries.
type generation struct {
	pods  [4]*harness.Backend
	calls atomic.Int64
}

func (g *generation) start(ns *harness.Namespace, tcp bool) {
	for i := range g.pods {
		if tcp {
			g.pods[i] = ns.TCPBackend(greet(&g.calls))
		} else {
			g.pods[i] = ns.Backend(func(http.ResponseWriter, *http.Request) { g.calls.Add(1) })
		}
	}
}

func TestOutageEveryPodIsReplacedWhileTheOperatorIsDead(t *testing.T) {
	t.Parallel()
	for _, remains := range []harness.Remains{harness.Refusal, harness.BlackHole} {
		t.Run(string(remains), func(t *testing.T) {
			t.Parallel()
			replaceEveryPod(t, remains)
		})
	}
}

func replaceEveryPod(t *testing.T, remains harness.Remains) {
	ns := harness.NewNamespace(t)
	workloads := []*struct {
		name, policy string
		family       corev1.IPFamily
		service      *harness.Service
		old, fresh   generation
		load         *harness.Load
	}{
		{name: "no-retry-block", policy: "timeout: {request: 30s}"},
		{name: "no-retries", policy: "retry: {maxRetries: 0}", family: corev1.IPv6Protocol},
		{name: "everything", policy: "timeout: {request: 30s, perTry: 10s}, retry: {}, outlierDetection: {}, circuitBreaker: {}, bulkhead: {maxRequests: 100}"},
		// It has more tries, since a starved Envoy can miss even a connection that has opened.
		{name: "short-connect", policy: "timeout: {connect: 100ms}, retry: {maxRetries: 10, budget: {percent: 100}}"},
		{name: "h2c", policy: "timeout: {request: 30s}"},
		{name: "tcp", policy: "bulkhead: {maxConnections: 100}"},
	}
	for _, w := range workloads {
		w.old.start(ns, w.name == "tcp")
		w.fresh.start(ns, w.name == "tcp")
		w.service = ns.CustomService(w.name, harness.Families(cmp.Or(w.family, corev1.IPv4Protocol)), w.old.pods[:]...)
		ns.ApplyPolicy(w.name, fmt.Sprintf("{targetRefs: [{kind: Service, name: %s}], %s}", w.name, w.policy))
	}
	operator := ns.Cluster.StartFollower(t)
	app := ns.Sidecar(harness.ConnectedTo(operator.XDS))
	for _, w := range workloads {
		w.load = app.LoadOf(perSecond, func() error {
			switch w.name {
			case "tcp":
				return greeted(t, app, w.service)
			case "h2c":
				return harness.Succeeds(app.H2C, http.MethodPost, w.service.URL("/"), "order")
			}
			return harness.Succeeds(app.HTTP, http.MethodPost, w.service.URL("/"), "order")
		})
	}

	operator.Kill()
	for _, w := range workloads {
		w.service.SetBackends(w.fresh.pods[:]...)
	}
	workloads[0].load.WaitCalls(perSecond)
	for _, w := range workloads {
		require.Zero(t, w.fresh.calls.Load(), "%s: nothing goes to the ClusterIP while the known pods answer", w.name)
	}
	for i := range workloads[0].old.pods {
		for _, w := range workloads {
			w.old.pods[i].Retire(t, remains)
		}
		for _, w := range workloads {
			await(t, w.name+" leaves a pod", func() bool { return w.old.pods[i].Connections() == 0 })
		}
	}
	for _, w := range workloads {
		want := w.fresh.calls.Load() + 5
		await(t, w.name+" reaches its new pods", func() bool { return w.fresh.calls.Load() >= want })
	}

	operator.Launch()
	for _, w := range workloads {
		await(t, w.name+" gets its new endpoints", func() bool {
			hosts, pod := app.Admin("/clusters"), w.fresh.pods[0]
			return strings.Contains(hosts, pod.V4.String()+":") || strings.Contains(hosts, pod.V6.String()+"]")
		})
	}
	for _, w := range workloads {
		w.load.WaitCalls(5)
		result := w.load.Stop()
		assert.Empty(t, result.Failures, w.name)
		assert.EqualValues(t, result.Calls, w.old.calls.Load()+w.fresh.calls.Load(), "%s: each call arrives once", w.name)
	}
}

func TestOutageRetriesAndEjectionsSendNothingToTheClusterIP(t *testing.T) {
	t.Parallel()
	ns := harness.NewNamespace(t)
	failing := harness.Answer(http.StatusServiceUnavailable, "down")
	pods, unknown := []*harness.Backend{ns.Backend(failing), ns.Backend(failing)}, ns.Backend(ok)
	quotes := ns.Service("quotes", pods...)
	ns.ApplyPolicy("quotes", "{targetRefs: [{kind: Service, name: quotes}], retry: {maxRetries: 3}, outlierDetection: {consecutiveFailures: 2, ejectFor: 10m}}")
	operator := ns.Cluster.StartFollower(t)
	app := ns.Sidecar(harness.ConnectedTo(operator.XDS))
	operator.Kill()
	quotes.SetBackends(unknown) // Only the ClusterIP leads here.

	for range 30 {
		assert.Equal(t, "down", app.Get(quotes.URL("/")).Body)
	}
	assert.Positive(t, app.Stat(`\.upstream_rq_retry$`))
	assert.Equal(t, 1, app.Stat(`\.ejections_active$`), "the last endpoint stays")
	assert.Zero(t, unknown.Calls())
}

func TestOutageOfPodsThatDrainWhileTheOperatorIsDead(t *testing.T) {
	t.Parallel()
	ns := harness.NewNamespace(t)
	type workload struct {
		*harness.Service

		old      [2]*harness.Backend
		draining [2]atomic.Bool
	}
	fresh := ns.Backend(ok)
	start := func(name, policy string) *workload {
		w := &workload{}
		for i := range w.old {
			w.old[i] = ns.Backend(func(response http.ResponseWriter, _ *http.Request) {
				if w.draining[i].Load() {
					response.WriteHeader(http.StatusServiceUnavailable)
				}
			})
		}
		w.Service = ns.Service(name, w.old[:]...)
		ns.ApplyPolicy(name, fmt.Sprintf("{targetRefs: [{kind: Service, name: %s}], %s}", name, policy))
		return w
	}
	retried := start("retried", "retry: {}")
	ejected := start("ejected", "retry: {}, outlierDetection: {consecutiveFailures: 3, ejectFor: 10m}")
	operator := ns.Cluster.StartFollower(t)
	app := ns.Sidecar(harness.ConnectedTo(operator.XDS))
	const calls = 60
	failures := func(from *harness.Client, method string, w *workload) (count int) {
		for range calls {
			if from.Call(method, w.URL("/"), "").Status != http.StatusOK {
				count++
			}
		}
		return count
	}

	operator.Kill()
	for _, w := range []*workload{retried, ejected} {
		w.SetEndpoints(harness.Endpoint{Backend: w.old[0], Terminating: true}, harness.Endpoint{Backend: w.old[1]}, harness.Endpoint{Backend: fresh})
		w.draining[0].Store(true)
	}
	assert.Zero(t, failures(app.Client, http.MethodGet, retried), "a retry goes to the other pod")
	before := retried.old[0].Calls()
	assert.Positive(t, before, "the draining pod keeps its share")
	failed := failures(app.Client, http.MethodPost, retried)
	assert.Positive(t, failed)
	assert.Equal(t, retried.old[0].Calls()-before, failed, "each POST that reaches it fails")
	assert.GreaterOrEqual(t, failures(app.Client, http.MethodPost, ejected), 3, "it takes failures to eject it")
	assert.Equal(t, 1, app.Stat(`\.ejections_active$`))
	assert.Zero(t, failures(app.Client, http.MethodPost, ejected))

	ejected.SetEndpoints(harness.Endpoint{Backend: ejected.old[0], Terminating: true}, harness.Endpoint{Backend: ejected.old[1], NotServing: true}, harness.Endpoint{Backend: fresh})
	ejected.draining[1].Store(true)
	assert.Equal(t, calls, failures(app.Client, http.MethodGet, ejected), "nothing helps once every known pod drains")
	assert.Zero(t, fresh.Calls())
	assert.Zero(t, failures(harness.Uncaptured(t), http.MethodPost, ejected), "a pod with no sidecar is spared")

	for _, pod := range ejected.old {
		pod.Stop()
	}
	await(t, "closed ports lead to the new pod", func() bool { return app.Get(ejected.URL("/")).Body == "ok" })
	assert.Zero(t, failures(app.Client, http.MethodPost, ejected))
}

func TestOutageADeletedServiceKeepsItsClusterIPWhileTheOperatorIsDead(t *testing.T) {
	t.Parallel()
	ns := harness.NewNamespace(t)
	pod := ns.Backend(ok)
	former := ns.Service("quotes", pod)
	ns.ApplyPolicy("quotes", "{targetRefs: [{kind: Service, name: quotes}], fallback: {response: {body: old policy}}}")
	operator := ns.Cluster.StartFollower(t)
	app := ns.Sidecar(harness.ConnectedTo(operator.XDS))

	operator.Kill()
	former.SetBackends(ns.Backend(harness.Answer(http.StatusServiceUnavailable, "another team's"))) // Its ClusterIP goes to another Service.
	require.NoError(t, ns.Cluster.Client.Delete(t.Context(), former.Service))
	assert.Equal(t, "ok", app.Get(former.URL("/")).Body, "the old pod gets the new Service's calls")
	pod.Stop()
	await(t, "the old pod's connections have closed", func() bool { return app.Stat(`quotes.*\.upstream_cx_active$`) == 0 })
	assert.Equal(t, "another team's", app.Call(http.MethodPost, former.URL("/"), "").Body)
	assert.Equal(t, "old policy", app.Get(former.URL("/")).Body)

	operator.Launch()
	await(t, "calls pass through", func() bool {
		app.Reconnect()
		return app.Get(former.URL("/")).Body == "another team's"
	})
}

func TestOutageTheLastResortFollowsAServiceThatWasRecreated(t *testing.T) {
	t.Parallel()
	ns := harness.NewNamespace(t)
	pod, stranger := ns.Backend(ok), ns.Backend(harness.Answer(http.StatusOK, "another team's"))
	former := ns.Service("quotes", pod)
	ns.ApplyPolicy("quotes", "{targetRefs: [{kind: Service, name: quotes}], timeout: {request: 30s}}")
	operator := ns.Cluster.StartFollower(t)
	app := ns.Sidecar(harness.ConnectedTo(operator.XDS))

	// The sidecar misses the deletion, so it keeps its cluster and the pod in it.
	operator.Kill()
	former.SetBackends(stranger) // Its ClusterIP goes to another Service.
	require.NoError(t, ns.Cluster.Client.Delete(t.Context(), former.Service))
	second := ns.Backend(ok)
	quotes := ns.Service("quotes", pod, second)
	operator.Launch()
	await(t, "the sidecar has the new Service", func() bool {
		return strings.Contains(app.Admin("/listeners"), quotes.Address()) && strings.Contains(app.Admin("/clusters"), second.V4.String()+":")
	})

	operator.Kill()
	quotes.SetBackends(second)
	pod.Retire(t, harness.Refusal)
	for range 4 {
		assert.Equal(t, "ok", app.Get(quotes.URL("/")).Body)
	}
}

func TestOutageOfAServiceThatHadNoEndpointsWhenTheOperatorDied(t *testing.T) {
	t.Parallel()
	ns := harness.NewNamespace(t)
	web, db := ns.Service("web"), ns.CustomService("db", harness.PortName("tcp"))
	ns.ApplyPolicy("both", "{targetRefs: [{kind: Service, name: web}, {kind: Service, name: db}], timeout: {connect: 5s}}")
	operator := ns.Cluster.StartFollower(t)
	app := ns.Sidecar(harness.ConnectedTo(operator.XDS))
	assert.Error(t, greeted(t, app, db))

	operator.Kill()
	web.SetBackends(ns.Backend(ok))
	db.SetBackends(ns.TCPBackend(greet(new(atomic.Int64))))
	assert.NoError(t, greeted(t, app, db))
	assert.Equal(t, "no-endpoints", app.Get(web.URL("/")).Header.Get(guard.ReasonHeader), "an HTTP port fails fast, and needs the operator")

	operator.Launch()
	await(t, "the HTTP port recovers", func() bool { return app.Get(web.URL("/")).Status == http.StatusOK })
}
