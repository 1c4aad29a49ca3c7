package ads

import (
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"mamparo.dev/mamparo/internal/xds"
)

// byName reports whether a proxy gets only those resources of the kind that it asks for.
func byName(kind xds.Kind) bool { return kind != xds.KindCluster && kind != xds.KindListener }

// handle takes in a request. It returns its cost for pacing, which is zero for a plain reply.
func (st *stream) handle(r *incoming) (cost int, err error) {
	kind, served := xds.KindOf(r.head.GetTypeUrl())
	if !served {
		return requestCost, nil
	}
	f := &st.feeds[kind]

	st.lock()
	cost = r.names
	isReply := f.nonce != "" && r.head.GetResponseNonce() == f.nonce
	if isReply {
		st.takeReply(kind, &r.head)
	} else {
		cost += requestCost
	}
	unknown := st.takeNames(kind, r, st.server.store.slotByName[kind])
	if len(unknown) == 0 {
		defer st.unlock()
	} else {
		// New slots need the write lock, which is rare: the name is stale, or its Service is late.
		st.unlock()
		st.server.mu.Lock()
		defer st.server.mu.Unlock()
		if err := st.takeUnknownNames(kind, r, unknown); err != nil {
			return cost, err
		}
	}
	if !f.open {
		resumed := r.versions > 0
		f.open, f.greet, st.resumed = true, !resumed && !byName(kind), st.resumed || resumed
		if kind == xds.KindListener {
			st.unreviewed.addAll(st.waiting)
		}
	}
	if !st.listed && (isReply || kind == xds.KindRoutes) {
		st.endOpening()
	}
	st.review()
	if st.mayHaveWork() {
		signal(st.wake)
	}
	return cost, nil
}

// takeNames applies what the request says of these slots, and returns the other names that need one.
func (st *stream) takeNames(kind xds.Kind, r *incoming, slots map[string]*slot) (unknown []string) {
	if byName(kind) {
		for name := range r.list(fieldUnsubscribe) {
			if sl := slots[string(name)]; sl != nil && st.cells.get(sl) != 0 {
				st.cells.set(sl, 0)
				delete(st.reasons, sl)
				st.unreviewed.add(sl.service.index)
			}
		}
		for name := range r.list(fieldSubscribe) {
			if sl := slots[string(name)]; sl != nil {
				// Asking again means that the proxy has forgotten it.
				st.takeName(sl, st.cells.get(sl)&owed|subscribed)
			} else {
				unknown = append(unknown, string(name))
			}
		}
	}
	if st.feeds[kind].open || r.versions == 0 {
		return unknown
	}
	for name, version := range r.held() {
		switch sl := slots[string(name)]; {
		case sl == nil && !byName(kind):
			unknown = append(unknown, string(name))
		case sl != nil && (!byName(kind) || st.cells.get(sl).is(subscribed)):
			st.takeName(sl, st.holding(sl, version))
		}
	}
	return unknown
}

func (st *stream) takeUnknownNames(kind xds.Kind, r *incoming, names []string) error {
	store, slots := st.server.store, map[string]*slot{}
	st.server.sweepSoon()
	for _, name := range names {
		if len(name) > maxNameLength {
			return status.Errorf(codes.InvalidArgument, "a resource name is longer than %d bytes", maxNameLength)
		}
		sl := store.slotByName[kind][name]
		if sl == nil {
			sl = store.addUnknown(kind, name, st.Caller.Namespace)
		}
		if sl == nil {
			return status.Errorf(codes.ResourceExhausted, "the proxies of namespace %q hold or ask for more than %d resources that do not exist",
				st.Caller.Namespace, maxUnknownNames)
		}
		slots[name] = sl
	}
	st.takeNames(kind, r, slots)
	return nil
}

// holding is the cell of a resource that the proxy has from an earlier stream.
func (st *stream) holding(sl *slot, version []byte) cell {
	c := st.cells.get(sl)&(owed|subscribed) | held | usable
	want := sl.wanted(st.variantOf(sl.service))
	if want == nil && sl.kind == xds.KindRoutes {
		want = sl.passthrough()
	}
	// Envoy asks for no clusters while one is warming, and then needs the endpoints again.
	if sl.kind == xds.KindEndpoints && !st.feeds[xds.KindCluster].open {
		c |= owed
	}
	if want != nil && want.version == string(version) && !c.is(owed) {
		c = c.at(want.revision) | accepted
	}
	return c
}

// takeName records what the proxy has said of a slot, and has the stream look at it again.
func (st *stream) takeName(sl *slot, c cell) {
	svc := sl.service
	// Routes are waited for whether or not they have been asked for.
	firstAsked := sl.kind == xds.KindRoutes && c == subscribed && st.cells.get(sl) == 0
	st.cells.set(sl, c)
	delete(st.reasons, sl)
	st.feeds[sl.kind].dirty.add(svc.index)
	if sl.kind != xds.KindEndpoints && !firstAsked || st.refused.has(svc.index) {
		st.unreviewed.add(svc.index)
	}
}

// takeReply applies the proxy's verdict on the response in flight.
//
// A rejection neither says which resource was at fault nor whether the others were applied. So
// they are all sent again in smaller responses, halved at each rejection and doubled at each
// acceptance, until the one at fault has been rejected alone.
func (st *stream) takeReply(kind xds.Kind, r *request) {
	f := &st.feeds[kind]
	ok := r.GetErrorDetail() == nil
	tracing := !ok && len(f.items) > 1
	for _, it := range f.items {
		sl := it.slot
		if sl.service == nil {
			continue
		}
		switch c := st.cells.get(sl); {
		case tracing && it.revision == revisionPassthrough && c.is(stoodIn) && c.revision() != it.revision:
			st.cells.set(sl, c&^stoodIn)
			f.dirty.add(sl.service.index)
		case c.revision() != it.revision:
			// The proxy has dropped it since, or is due to get it again, or it only stood in.
		case tracing:
			st.cells.set(sl, c.at(revisionUnknown))
			f.dirty.add(sl.service.index)
		case it.revision == revisionRemoval:
			st.takeRemoval(sl)
		case ok:
			st.cells.set(sl, c|accepted|usable)
		default:
			st.takeRejection(it, r.GetErrorDetail().GetMessage())
		}
		if kind != xds.KindEndpoints || !ok || st.refused.has(sl.service.index) {
			st.unreviewed.add(sl.service.index)
		}
	}
	switch {
	case tracing:
		f.limit = len(f.items) / 2
	case !f.partial:
		f.limit = 0
		st.primed = st.primed || kind == xds.KindCluster
	case ok:
		f.limit *= 2
	}
	f.nonce, f.items = "", nil
}

func (st *stream) takeRemoval(sl *slot) {
	if byName(sl.kind) {
		return
	}
	st.cells.set(sl, 0)
	if sl.kind != xds.KindListener {
		return
	}
	// A listener may have been rejected because this one still had its address.
	for other := range st.reasons {
		if c := st.cells.get(other); other.kind == xds.KindListener && other.service != nil && c.is(rejected) && !c.is(usable) {
			st.cells.set(other, c.at(revisionUnknown))
			st.feeds[xds.KindListener].dirty.add(other.service.index)
		}
	}
}

// takeRejection quarantines an item: this proxy is not sent it again, and others of its
// namespace get it apart from the rest.
func (st *stream) takeRejection(it *item, reason string) {
	sl := it.slot
	st.cells.set(sl, st.cells.get(sl)|rejected)
	if sl.kind == xds.KindRoutes {
		st.feeds[sl.kind].dirty.add(sl.service.index)
	}
	if it.revision >= firstRevision {
		it.doubt(st.Caller.Namespace)
	}
	st.server.metrics.kinds[sl.kind].rejections.Inc()
	if len(st.reasons) < maxReasons {
		if st.reasons == nil {
			st.reasons = map[*slot]string{}
		}
		st.reasons[sl] = gist(reason)
		st.server.options.Log.Info("A proxy rejected a resource", "proxy", st.name(), "resource", sl.name, "reason", st.reasons[sl])
	}
	signal(st.server.changed)
}
