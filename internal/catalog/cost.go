package catalog

import (
	"math/bits"

	"mamparo.dev/mamparo/internal/calls"
	"mamparo.dev/mamparo/internal/policy"
)

// Costs are reckoned from specs, so that refusing something takes none of the work that it asks
// for. Each figure is a little above what is rendered, and what Envoy takes for it: tests in
// internal/compiler and test/e2e/tenant hold them to that.
const (
	classBytes    = 256
	listenerBytes = 900
	clusterBytes  = 800
	routeBytes    = 1400
	// mergeBytes stands for the work of merging one more object into a route.
	mergeBytes = 32

	listenerMemory = 36 << 10
	clusterMemory  = 36 << 10
	routeMemory    = 14 << 10
	hostMemory     = 3 << 10
	headerMemory   = 1 << 10
	// Several methods are matched by a regular expression, which grows with their letters.
	regexMemory  = 4 << 10
	letterMemory = 288
	// Envoy holds the text of a route or a CA as it came, parsed, and in what it builds from it.
	textCopies = 3

	leastHosts = 4
)

type cost struct {
	// config is the bytes that the operator renders and holds, for all classes of caller.
	config int
	// memory is the bytes that it takes in the sidecars of other namespaces.
	memory int
	// lookups counts the clusters that those sidecars keep resolving by DNS.
	lookups int
}

func (c cost) plus(o cost) cost {
	return cost{c.config + o.config, c.memory + o.memory, c.lookups + o.lookups}
}

func (c cost) minus(o cost) cost { return c.plus(cost{-o.config, -o.memory, -o.lookups}) }

// shape is what a Service multiplies a demand by.
type shape struct {
	ports, httpPorts, addresses int
	// hosts, caBytes and lookups are those of each cluster.
	hosts, caBytes, lookups int
	// shared is set when the sidecars of other namespaces get the config.
	shared bool
}

// onePort is the shape of a Service that does not exist, and of any other namespace's, so that
// nothing that one team does changes what another is allowed.
var onePort = shape{ports: 1, httpPorts: 1, addresses: 1}

func (c *Catalog) shapeOf(k key) shape {
	service := c.services[k]
	if service == nil || service.PassThrough != "" {
		return onePort
	}
	s := shape{ports: len(service.Ports), addresses: max(len(service.ClusterIPs), 1), hosts: leastHosts, shared: true}
	for _, port := range service.Ports {
		if port.Protocol.IsHTTP() {
			s.httpPorts++
		}
	}
	if service.External != nil {
		if s.caBytes = len(service.External.CA); service.External.IsName() {
			s.lookups = 1
		}
	} else if service.KubeProxyChooses == "" {
		s.hosts = roundHosts(c.hosts[k])
	}
	return s
}

// roundHosts goes up to a power of two, so that pods coming and going seldom change a cost.
func roundHosts(n int) int { return 1 << bits.Len(uint(max(n, leastHosts)-1)) }

// demand is what some objects ask of one Service for one class of caller. Adding to it never
// lowers its cost. The counts that follow ports are summed over the ports.
type demand struct {
	objects int
	drills  int
	// inherited is the most text that a policy hands down to every route.
	inherited int
	// hop is set by a fallback Service, which gives a route a front and a backup.
	hop bool
	// timeoutOff makes a pool of each route that switches timeouts on again.
	timeoutOff bool

	ports, routes, timedRoutes, pools, text, matchMemory int
	backups, backupHosts, backupCABytes, backupLookups   int
}

func (d demand) plus(o demand) demand {
	return demand{
		objects: d.objects + o.objects, drills: d.drills + o.drills, inherited: max(d.inherited, o.inherited),
		hop: d.hop || o.hop, timeoutOff: d.timeoutOff || o.timeoutOff,
		ports: d.ports + o.ports, routes: d.routes + o.routes, timedRoutes: d.timedRoutes + o.timedRoutes,
		pools: d.pools + o.pools, text: d.text + o.text, matchMemory: d.matchMemory + o.matchMemory,
		backups: d.backups + o.backups, backupHosts: d.backupHosts + o.backupHosts, backupCABytes: d.backupCABytes + o.backupCABytes,
		backupLookups: d.backupLookups + o.backupLookups,
	}
}

// onPorts turns the demand of one port into that of several.
func (d demand) onPorts(n int) demand {
	for _, count := range []*int{&d.ports, &d.routes, &d.timedRoutes, &d.pools, &d.text, &d.matchMemory, &d.backups, &d.backupHosts, &d.backupCABytes, &d.backupLookups} {
		*count *= n
	}
	return d
}

// costOn leaves out what a Bypass override adds, which no limit may stand in the way of.
func (d demand) costOn(s shape) cost {
	ports := min(d.ports, s.ports)
	routes, pools := ports+d.routes, ports+d.pools
	if d.timeoutOff {
		pools += d.timedRoutes
	}
	// A drill copies each route twice, and each pool; and has two listeners of its own.
	drills := min(d.drills, policy.MaxInterventions)
	copies, listeners, clusters := 1+2*drills, ports*(s.addresses+2*d.drills), pools*(1+drills)+ports*d.drills+d.backups
	if d.hop {
		copies, listeners, clusters = copies+2, listeners+ports, clusters+ports
	}
	// Envoy has a route for calls, and another for streams.
	text := 2*copies*(d.text+routes*d.inherited) + pools*s.caBytes + d.backupCABytes

	c := cost{config: classBytes + listeners*listenerBytes + clusters*clusterBytes + copies*routes*routeBytes + text + d.objects*(routes+1)*mergeBytes}
	if s.shared {
		c.memory = listeners*listenerMemory + clusters*clusterMemory + copies*(routes*routeMemory+d.matchMemory) + textCopies*text + (pools*s.hosts+d.backupHosts)*hostMemory
		c.lookups = pools*s.lookups + d.backupLookups
	}
	return c
}

// SidecarMemory is what the Services in a scope take of a sidecar, in bytes, as of the last Admit.
func (c *Catalog) SidecarMemory(scope calls.Scope) (memory int) {
	namespaces := scope.Namespaces()
	if len(namespaces) == 0 {
		for _, t := range c.tenants {
			memory += t.total.memory
		}
	}
	for _, namespace := range namespaces {
		if t := c.tenants[namespace]; t != nil {
			for service, cost := range t.costs {
				if scope.Includes(service) {
					memory += cost.memory
				}
			}
		}
	}
	return memory
}
