package ads

import (
	"cmp"
	"slices"

	"mamparo.dev/mamparo/internal/xds"
)

// The rules of order. A service's config is built from the bottom and taken down from the top:
//
//	clusters and their endpoints → listeners → routes → removal of listeners → removal of clusters
//
// Each step waits only for that service's earlier ones, and only for what is new to the proxy, so
// an edit that changes existing resources goes out in one flight.

const (
	// ticksOfGrace is one less than the greatest age, since the first tick may come at once.
	ticksOfGrace = 2
	// A service keeps this many unused clusters, and more while its routes may still use them.
	maxUnusedClusters  = 128
	maxLeavingClusters = 1024
)

// offer adds to the batch what the proxy lacks of one kind of a service, and may have now.
func (st *stream) offer(b *batch, kind xds.Kind, svc *service) {
	v := st.variantOf(svc)
	for _, sl := range svc.slots[kind] {
		c, want := st.cells.get(sl), sl.wanted(v)
		if byName(kind) && !c.is(subscribed) {
			continue
		}
		if kind == xds.KindRoutes && missing(c, want) && st.refused.has(svc.index) && (lost(c, want) || st.routesWouldMeet(svc, v, lost)) {
			st.standIn(b, sl)
			continue
		}
		if want == nil {
			want = leftoverFor(sl, c)
		} else if c.is(ageMask) {
			st.cells.set(sl, c&^ageMask) // A cluster that is back in use.
		}
		switch {
		case want == nil || c.revision() == want.revision:
		case st.mustWait(svc, v, want):
			st.withheld.add(svc.index)
		default:
			b.add(want)
		}
	}
	if kind == xds.KindCluster && st.lingering.has(svc.index) {
		st.offerClusterRemovals(b, svc, v)
	}
}

// leftoverFor is what to send for a slot in which the proxy should have nothing.
func leftoverFor(sl *slot, c cell) *item {
	switch {
	case !c.is(held):
		if byName(sl.kind) {
			return sl.removal() // Tells the proxy not to wait for it.
		}
	case sl.kind == xds.KindListener:
		return sl.removal()
	case c.is(owed):
		// A warming cluster holds up the answer for all others, and may still get calls.
		return cmp.Or(sl.last, sl.removal())
	case sl.kind == xds.KindRoutes:
		// The connections of a removed listener go on reading its routes until it has drained.
		return sl.passthrough()
	}
	// Endpoints and extensions stay until the proxy has dropped what uses them.
	return nil
}

func (st *stream) mustWait(svc *service, v variant, it *item) bool {
	switch kind := it.slot.kind; {
	case kind == xds.KindListener && it.revision == revisionRemoval:
		// Routes may lead to it, as they do to the internal listener of a fallback.
		return st.routesUnknown() || st.has(svc, v, xds.KindRoutes, func(c cell, want *item) bool {
			if want == nil {
				return c.awaitsPassthrough()
			}
			return c.is(held) && !c.hasAccepted(want.revision)
		})
	case kind == xds.KindListener:
		return st.has(svc, v, xds.KindCluster, missing) && st.takesClusters()
	case kind == xds.KindRoutes && it.revision >= firstRevision:
		return st.routesWouldMeet(svc, v, missing) && st.takesClusters()
	}
	return false
}

// missing: the proxy should have the resource, and has no version of it in force.
func missing(c cell, want *item) bool { return want != nil && !c.is(usable) }

// lost: it is missing, and will be until it is edited.
func lost(c cell, want *item) bool { return missing(c, want) && c.hasRejected(want.revision) }

// routesWouldMeet reports whether anything that routes can lead to passes the test.
func (st *stream) routesWouldMeet(svc *service, v variant, test func(cell, *item) bool) bool {
	return st.has(svc, v, xds.KindCluster, test) || st.has(svc, v, xds.KindListener, test)
}

// has reports whether any of the service's slots of a kind passes the test.
func (st *stream) has(svc *service, v variant, kind xds.Kind, test func(c cell, want *item) bool) bool {
	for _, sl := range svc.slots[kind] {
		if test(st.cells.get(sl), sl.wanted(v)) {
			return true
		}
	}
	return false
}

// standIn passes a listener's traffic through when its first routes cannot be had, because without
// any it would answer 404 or keep the proxy from starting.
// The cell goes on speaking of the real routes.
func (st *stream) standIn(b *batch, sl *slot) {
	st.withheld.add(sl.service.index)
	c := st.cells.get(sl)
	if c.is(stoodIn) {
		return
	}
	reason, hasReason := st.reasons[sl]
	if b.add(sl.passthrough()) {
		st.cells.set(sl, c|held|stoodIn)
		if hasReason {
			st.reasons[sl] = reason
		}
	}
}

// offerClusterRemovals removes the clusters that no call can still need. A call outlives its
// cluster, but its retry does not, so that takes the grace period or the end of all the routes.
func (st *stream) offerClusterRemovals(b *batch, svc *service, v variant) {
	settled := st.settled(svc.index)
	// The shared service also owns clusters whose names do not say whose routes use them.
	unrouted := svc != st.server.store.shared && !st.routesUnknown() &&
		!st.has(svc, v, xds.KindRoutes, func(c cell, _ *item) bool { return c.is(subscribed) })
	room := maxLeavingClusters
	if settled {
		room = maxUnusedClusters
	}
	for _, sl := range slices.Backward(svc.slots[xds.KindCluster]) {
		c := st.cells.get(sl)
		if sl.wanted(v) != nil || !c.is(held) {
			continue
		}
		if room--; room < 0 || settled && (unrouted || c&ageMask == ageMask) {
			b.add(sl.removal())
		}
	}
}

// owe has endpoints sent whatever version of them the proxy has.
func (st *stream) owe(endpoints *slot) {
	st.cells.set(endpoints, st.cells.get(endpoints).at(revisionUnknown)|owed)
	st.feeds[xds.KindEndpoints].dirty.add(endpoints.service.index)
}

// routesUnknown is true while a proxy that has reconnected may hold routes that it has not listed.
func (st *stream) routesUnknown() bool { return st.resumed && !st.listed }

func (st *stream) settled(service int) bool {
	return !st.waiting.has(service) && !st.refused.has(service)
}

// ageClusters counts one tick for each unused cluster that the proxy's routes have left.
func (st *stream) ageClusters() {
	st.lock()
	defer st.unlock()
	for i := range st.lingering.all() {
		svc := st.server.store.services.values[i]
		if svc == nil || !st.settled(i) {
			continue
		}
		v := st.variantOf(svc)
		for _, sl := range svc.slots[xds.KindCluster] {
			if c := st.cells.get(sl); sl.wanted(v) == nil && c.is(held) && c&ageMask != ageMask {
				st.cells.set(sl, c+ageTick)
			}
		}
		st.feeds[xds.KindCluster].dirty.add(i)
		signal(st.wake)
	}
}
