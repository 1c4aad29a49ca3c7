package ads

import (
	"sync"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/types"

	"mamparo.dev/mamparo/internal/calls"
	"mamparo.dev/mamparo/internal/xds"
)

// stream is what the server knows of one proxy. It does no I/O: requests come in through handle,
// and responses go out through plan.
type stream struct {
	Identity
	scope     calls.Scope
	server    *Server
	nodeID    string
	isEnvoy   bool
	connected time.Time
	// scopeError says why the proxy's calls value was ignored.
	scopeError string
	// wake tells the sender that there may be something to plan.
	wake chan struct{}
	// These two are shared by the streams of the proxy's namespace.
	namespaceTurns turns
	namespacePace  *rate.Limiter

	// mu guards the rest, and is taken after the server's read lock.
	mu sync.Mutex
	// The bitsets hold services. One that is in neither waiting nor refused is acknowledged.
	waiting bitset
	refused bitset
	// unreviewed ones may have changed between those three states.
	unreviewed bitset
	// withheld ones have a listener or routes that wait for another resource.
	withheld bitset
	// lingering ones have clusters that the proxy holds and should no longer use.
	lingering bitset

	cells cells
	feeds [xds.KindCount]feed
	// resumed is set once the proxy has said that it holds something from an earlier stream.
	resumed bool
	// listed is set once it has said which routes it holds, or has shown by answering a response
	// that it has no more to say.
	listed bool
	// primed is set once the proxy has answered for all the clusters there were when it asked.
	primed  bool
	nonce   uint64
	reasons map[*slot]string
	wave    *wave
}

// feed is the stream's traffic in one kind of resource. Each has at most one response in flight,
// and waits for no other's: Envoy answers for a cluster only after it has got the endpoints.
type feed struct {
	// open is set by the first request.
	open bool
	// greet has a response sent even if it is empty: Envoy's start-up waits for one, and it brings a reply.
	greet bool
	// dirty holds the services that may have something to send.
	dirty bitset
	// limit, unless zero, is the most items in a response, while a rejection is being traced.
	limit int

	// The response in flight, if nonce is not empty. It is partial if a limit cut it short.
	nonce   string
	items   []*item
	partial bool
	sent    time.Time
}

func (st *stream) pod() types.NamespacedName {
	return types.NamespacedName{Namespace: st.Caller.Namespace, Name: st.Pod}
}

// name is how status and logs speak of the proxy.
func (st *stream) name() string {
	if st.Pod != "" {
		return st.pod().String()
	}
	return st.nodeID
}

func (st *stream) lock() {
	st.server.mu.RLock()
	st.mu.Lock()
}

func (st *stream) unlock() {
	st.mu.Unlock()
	st.server.mu.RUnlock()
}

func (st *stream) variantOf(svc *service) variant {
	if svc != st.server.store.shared && !st.scope.Includes(svc.name) {
		return outOfScope
	}
	return svc.pick(st.Caller)
}

// touch has the stream look again at the kinds of a service's resources that differ, and counts
// the service as waiting until then.
func (st *stream) touch(svc *service, before, after digest) {
	for kind := range st.feeds {
		if before[kind] != after[kind] {
			st.feeds[kind].dirty.add(svc.index)
		}
	}
	st.unreviewed.add(svc.index)
	st.waiting.add(svc.index)
	st.refused.remove(svc.index)
}

// joinWave has a Publish wait for the stream, and wakes it.
func (st *stream) joinWave(w *wave) {
	if st.wave == nil {
		st.wave = w
		w.streams.Add(1)
	}
	if len(st.wake) == 0 { // Cheaper than a send, and an edit to a default comes here for each Service.
		signal(st.wake)
	}
}

// leaveWave reports the time since its Publish, if this stream was the last that a wave waited for.
func (st *stream) leaveWave() {
	if st.wave != nil && st.wave.streams.Add(-1) == 0 {
		st.server.metrics.convergence.Observe(time.Since(st.wave.start).Seconds())
	}
	st.wave = nil
}
