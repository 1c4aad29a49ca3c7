package controlplane

import (
	"net/netip"
	"slices"
	"testing"
	"time"

	"mamparo.dev/mamparo/internal/testenv"
	"mamparo.dev/mamparo/internal/xds"
	"mamparo.dev/mamparo/internal/xds/simproxy"
)

const (
	// A control plane has finished with an edit when it has been quiet for shortQuiet, and with
	// anything that touches every policy, whose status we put off, after longQuiet.
	shortQuiet = 100 * time.Millisecond
	longQuiet  = 1500 * time.Millisecond

	// A measurement is repeated at least leastRounds times, and no more once it has taken longRounds.
	leastRounds = 3
	longRounds  = 20 * time.Second
)

// scope is what each sidecar sees.
type scope struct{ name, calls string }

var (
	seeAll = scope{"all", ""}
	seeOwn = scope{"own", "./*"}
)

// sample is one measurement. Time runs to the last sidecar; CPU until the server is quiet again,
// so it includes reading the answers and writing status.
type sample struct {
	took, cpu time.Duration
	// applied is the API server's share of took.
	applied time.Duration
	traffic
}

// edit is a change to the first Service.
type edit struct {
	apply func()
	// last is the kind of response that puts it in force.
	last xds.Kind
	// resources is how many of that kind it changes, if they may take more than one response.
	resources int64
	// finish, if not nil, waits for whatever else the control plane does about it.
	finish func()
}

// plane is a running control plane, ours or istiod, and its sidecars. Both are measured by this code.
type plane struct {
	*mesh

	t       testing.TB
	scope   scope
	process *testenv.Process
	address netip.AddrPort
	fleet   *fleet
	// cold is the time from the start of the process until every sidecar had all its config.
	cold                     sample
	timeout, limit, endpoint edit
}

func startPlane(t testing.TB, m *mesh, s scope, f *fleet, start func() (*testenv.Process, netip.AddrPort)) *plane {
	p := &plane{mesh: m, t: t, scope: s, fleet: f, endpoint: edit{apply: m.changeEndpoint, last: xds.KindEndpoints}}
	p.cold.took = f.time(m.sidecars, isSynced, func() {
		p.process, p.address = start()
		f.connect(p.address)
	})
	t.Cleanup(func() { f.stop() }) // Before the process's own, so that no stream ends unasked.
	waitUntilQuiet(t, p.process, longQuiet)
	p.cold.cpu, p.cold.traffic = cpuTime(t, p.process), f.takeTraffic()
	return p
}

// restarted starts a control plane several times, each with new sidecars. It returns the last, with
// the median of all as its cold start.
func restarted(rounds int, start func() *plane) (p *plane) {
	cold := repeat(rounds, func() sample {
		if p != nil {
			p.fleet.stop()
			p.fleet.sidecars = nil
			p.process.Stop()
		}
		p = start()
		p.t.Logf("a cold start took %s, and sent a sidecar up to %d bytes", brief(p.cold.took), p.cold.bytes)
		return p.cold
	})
	p.cold = cold
	return p
}

// seen is how many Services each sidecar sees.
func (p *plane) seen() int {
	if p.scope == seeOwn {
		return servicesPerNamespace
	}
	return p.services
}

// audience is how many sidecars see the first Service.
func (p *plane) audience() int {
	if p.scope == seeOwn {
		return (p.sidecars + p.namespaces() - 1) / p.namespaces()
	}
	return p.sidecars
}

func (p *plane) measure(sidecars int, e edit) (s sample) {
	before := cpuTime(p.t, p.process)
	s.took = p.fleet.time(sidecars, func(c *sidecar, r *simproxy.Response) bool {
		return r.Kind == e.last && c.awaited.Add(int64(len(r.Resources))) >= e.resources
	}, func() {
		start := time.Now()
		e.apply()
		s.applied = time.Since(start)
	})
	if e.finish != nil {
		e.finish()
	}
	waitUntilQuiet(p.t, p.process, shortQuiet)
	s.cpu, s.traffic = cpuTime(p.t, p.process)-before, p.fleet.takeTraffic()
	return s
}

// typical is the median of some rounds of an edit.
func (p *plane) typical(rounds int, e edit) sample {
	return repeat(rounds, func() sample { return p.measure(p.audience(), e) })
}

// repeat takes each figure's own median, and the most traffic.
func repeat(rounds int, measure func() sample) sample {
	var samples []sample
	for start := time.Now(); len(samples) < rounds && (len(samples) < leastRounds || time.Since(start) < longRounds); {
		samples = append(samples, measure())
	}
	return median(samples)
}

func median(samples []sample) (m sample) {
	middle := func(figure func(sample) time.Duration) time.Duration {
		var all []time.Duration
		for _, s := range samples {
			all = append(all, figure(s))
		}
		slices.Sort(all)
		return all[len(all)/2]
	}
	m.took = middle(func(s sample) time.Duration { return s.took })
	m.cpu = middle(func(s sample) time.Duration { return s.cpu })
	m.applied = middle(func(s sample) time.Duration { return s.applied })
	for _, s := range samples {
		m.traffic = traffic{max(m.responses, s.responses), max(m.bytes, s.bytes), max(m.resources, s.resources)}
	}
	return m
}
