package ads

import (
	"time"

	"mamparo.dev/mamparo/internal/xds"
)

// A stream's opening is when Envoy asks for each kind at once. One that has reconnected and asks for
// no listeners is still starting, and any of its clusters may be warming. Only a reply proves that
// the opening is over: when thousands reconnect, seconds pass between requests that were sent together.

// openingPause spares most proxies the response that asks for a reply.
const openingPause = time.Second

func (st *stream) mayBeStarting() bool {
	return st.resumed && st.feeds[xds.KindEndpoints].open && !st.feeds[xds.KindListener].open
}

// probeOpening has a proxy that may be starting sent a response, even an empty one.
func (st *stream) probeOpening() {
	st.lock()
	defer st.unlock()
	if f := &st.feeds[xds.KindEndpoints]; !st.listed && st.mayBeStarting() && f.nonce == "" {
		f.greet = true
		signal(st.wake)
	}
}

// endOpening sends a proxy that is starting the endpoints that it holds, which ends the warming.
func (st *stream) endOpening() {
	st.listed = true
	st.unreviewed.addAll(st.withheld)
	st.unreviewed.addAll(st.lingering)
	if !st.mayBeStarting() {
		return
	}
	for _, sl := range st.server.store.slotByName[xds.KindEndpoints] {
		if st.cells.get(sl).is(held) {
			st.owe(sl)
		}
	}
}
