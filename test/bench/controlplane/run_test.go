package controlplane

import (
	"bytes"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"

	"mamparo.dev/mamparo/api/v1alpha1"
	"mamparo.dev/mamparo/internal/testenv"
	"mamparo.dev/mamparo/internal/xds"
	"mamparo.dev/mamparo/internal/xds/ads"
	"mamparo.dev/mamparo/internal/xds/simproxy"
	"mamparo.dev/mamparo/test/harness"
)

const (
	maxEditBytes    = 4000
	rolloutServices = 200
	editsPerSecond  = 100
)

// run is one operator process and its sidecars.
type run struct {
	*plane

	operator *harness.Operator
}

func coldStart(t testing.TB, m *mesh, s scope, f *fleet, started func(), flags ...string) *run {
	r := &run{}
	r.plane = startPlane(t, m, s, f, func() (*testenv.Process, netip.AddrPort) {
		r.operator = m.StartOperator(t, flags...)
		started()
		return r.operator.Process, r.operator.XDS
	})
	r.prepareEdits()
	return r
}

func (r *run) prepareEdits() {
	r.waitUntilCurrent()
	for _, c := range r.fleet.sidecars {
		require.Equal(r.t, 4*r.seen()+len(xds.Shared()), c.Len(), "a cluster, endpoints, a listener and routes for each Service")
	}
	ready := func() { r.waitUntilReady(0) }
	r.timeout = edit{apply: r.edit(policyKind, timeoutEdit), last: xds.KindRoutes, finish: ready}
	// A changed cluster is not in force before its endpoints have come again.
	r.limit = edit{apply: r.edit(policyKind, limitEdit), last: xds.KindEndpoints, finish: ready}
}

func (r *run) allAreCurrent() bool {
	return r.operator.Metric(`mamparo_xds_proxies{state="current"}`) == float64(r.sidecars)
}

// waitUntilCurrent also waits for the status of every policy.
func (r *run) waitUntilCurrent() {
	require.Eventually(r.t, r.allAreCurrent, patience, shortQuiet)
	for r.written(func() { waitUntilQuiet(r.t, r.process, longQuiet) }) > 0 || r.operator.Metric("workqueue_depth") > 0 {
		time.Sleep(longQuiet)
	}
}

// editDefault changes these kinds of resource in every Service. It fails unless the operator
// compiles them as one batch, and sends each kind in one response if that can hold it.
func (r *run) editDefault(spec string, kinds ...xds.Kind) sample {
	const batches = "mamparo_compile_seconds_count"
	before := r.operator.Metric(batches)
	s := r.measure(r.sidecars, edit{last: kinds[len(kinds)-1], resources: int64(r.seen()), finish: r.waitUntilCurrent, apply: func() {
		r.patch(&v1alpha1.ClusterResiliencePolicy{Name: "baseline"}, fmt.Sprintf(spec, r.nextValue()))
	}})
	assert.Equal(r.t, 1.0, r.operator.Metric(batches)-before)
	if s.bytes <= ads.MaxRouteBytes || kinds[0] != xds.KindRoutes {
		assert.EqualValues(r.t, len(kinds), s.responses)
	}
	return s
}

// editNothing writes a default value out, then takes it away again.
func (r *run) editNothing() traffic {
	for _, spec := range []string{"{retry: {maxRetries: 2}}", "{retry: {maxRetries: null}}"} {
		r.patch(r.policy(0), spec)
		r.waitUntilReady(0)
	}
	waitUntilQuiet(r.t, r.process, shortQuiet)
	sent := r.fleet.takeTraffic()
	assert.Zero(r.t, sent)
	return sent
}

// editAmong times a timeout edit while four writers make other changes, as fast as the API server
// takes them or the pace allows. CPU is for each of those changes.
func (r *run) editAmong(pace rate.Limit, spell time.Duration, change func(i int)) (s sample, perSecond float64) {
	ctx, stop := context.WithCancel(r.t.Context())
	start, before, limiter := time.Now(), cpuTime(r.t, r.process), rate.NewLimiter(pace, 1)
	var writers sync.WaitGroup
	var changes atomic.Int64
	for range 4 {
		writers.Go(func() {
			for limiter.Wait(ctx) == nil {
				change(int(changes.Add(1)))
			}
		})
	}
	time.Sleep(spell)
	first := serviceMeta(0)
	s.took = r.fleet.time(r.audience(), func(_ *sidecar, response *simproxy.Response) bool {
		return response.Kind == xds.KindRoutes && slices.ContainsFunc(response.Resources, func(r *simproxy.Resource) bool {
			return xds.ServiceOf(r.Name).Name == first.Name
		})
	}, func() {
		start := time.Now()
		r.timeout.apply()
		s.applied = time.Since(start)
	})
	stop()
	writers.Wait()
	s.cpu = (cpuTime(r.t, r.process) - before) / time.Duration(changes.Load())
	return s, float64(changes.Load()) / time.Since(start).Seconds()
}

// editAmongEdits has the timeouts of all other policies edited in turn.
func (r *run) editAmongEdits(spell time.Duration) (s sample, perSecond float64) {
	value := r.nextValue()
	s, perSecond = r.editAmong(editsPerSecond, spell, func(i int) {
		r.patch(r.policy(1+i%(r.services-1)), fmt.Sprintf("{timeout: {request: %ds%dms}}", value, i))
	})
	r.waitUntilAllReady()
	r.waitUntilCurrent()
	r.fleet.takeTraffic()
	return s, perSecond
}

// editDuringRollout has the endpoints of many Services change in turn.
func (r *run) editDuringRollout(spell time.Duration) (s sample, perSecond float64) {
	services, revision := min(rolloutServices, r.services), r.nextValue()
	s, perSecond = r.editAmong(rate.Inf, spell, func(i int) {
		assert.NoError(r.t, r.Client.Update(r.t.Context(), r.slice(i%services, revision+i/services)))
	})
	// Once a last change has reached a namespace's sidecars, so have all before it.
	marker := 0xc800 + r.nextValue() // No other revision's address contains this one's.
	address := []byte(r.slice(0, marker).Endpoints[0].Addresses[0])
	r.fleet.time(r.sidecars, func(_ *sidecar, response *simproxy.Response) bool {
		return slices.ContainsFunc(response.Resources, func(r *simproxy.Resource) bool { return bytes.Contains(r.Body.GetValue(), address) })
	}, func() {
		for i := 0; i < r.services; i += r.seen() {
			require.NoError(r.t, r.Client.Update(r.t.Context(), r.slice(i, marker)))
		}
	})
	r.waitUntilCurrent()
	r.fleet.takeTraffic()
	return s, perSecond
}

// reconnect drops every connection, and times until the operator has all sidecars as current again.
func (r *run) reconnect() (s sample, written int) {
	written = r.written(func() {
		before := cpuTime(r.t, r.process)
		r.fleet.stop()
		require.Eventually(r.t, func() bool { return r.operator.Metric("mamparo_xds_proxies") == 0 }, patience, shortQuiet)
		start := time.Now()
		r.fleet.connect(r.operator.XDS)
		require.Eventually(r.t, r.allAreCurrent, patience, shortQuiet)
		s.took = time.Since(start)
		waitUntilQuiet(r.t, r.process, longQuiet)
		s.cpu, s.traffic = cpuTime(r.t, r.process)-before, r.fleet.takeTraffic()
	})
	assert.Zero(r.t, s.resources)
	assert.LessOrEqual(r.t, s.responses, int64(1), "the empty one that asks a slow proxy whether it is still starting")
	assert.Zero(r.t, written)
	return s, written
}

func (r *run) idle(spell time.Duration) (s sample, written int) {
	written = r.written(func() {
		before := cpuTime(r.t, r.process)
		time.Sleep(spell)
		s = sample{took: spell, cpu: cpuTime(r.t, r.process) - before, traffic: r.fleet.takeTraffic()}
	})
	assert.Zero(r.t, s.traffic)
	assert.Zero(r.t, written)
	return s, written
}
