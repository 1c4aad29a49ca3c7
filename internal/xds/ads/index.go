package ads

import (
	"iter"
	"slices"
	"strings"

	"golang.org/x/time/rate"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/cache"
)

// streamIndex finds the streams that a Service concerns. Each list is sorted by the proxies'
// namespace, which lets Delivery count without a map.
type streamIndex struct {
	every []*stream
	// unscoped see every Service; scoped are listed under each namespace that they see into.
	unscoped []*stream
	scoped   map[string][]*stream
	// perPod counts the streams that prove no pod under their namespace and no name.
	perPod map[types.NamespacedName]int
	// spent keeps the pace of a namespace whose last stream has left, or reconnecting would refill it.
	spent *cache.Expiring
}

func newStreamIndex() streamIndex {
	return streamIndex{scoped: map[string][]*stream{}, perPod: map[types.NamespacedName]int{}, spent: cache.NewExpiring()}
}

// add gives the stream what those of its namespace share, or refuses it as one too many.
func (x *streamIndex) add(st *stream) error {
	switch count := x.perPod[st.pod()]; {
	case st.Pod != "" && count >= maxStreamsPerPod:
		return status.Errorf(codes.ResourceExhausted, "pod %s already has %d streams", st.name(), maxStreamsPerPod)
	case count >= maxPodlessStreams:
		return status.Errorf(codes.ResourceExhausted, "namespace %q already has %d streams with no token that is bound to a pod",
			st.Caller.Namespace, maxPodlessStreams)
	}
	x.perPod[st.pod()]++
	if at, found := slices.BinarySearchFunc(x.every, st, byNamespace); found {
		st.namespaceTurns, st.namespacePace = x.every[at].namespaceTurns, x.every[at].namespacePace
	} else if pace, found := x.spent.Get(st.Caller.Namespace); found {
		st.namespaceTurns, st.namespacePace = newTurns(), pace.(*rate.Limiter)
	} else {
		st.namespaceTurns, st.namespacePace = newTurns(), rate.NewLimiter(namespaceCostPerSec, namespaceCostBurst)
	}
	x.edit(st, func(list []*stream) []*stream {
		at, _ := slices.BinarySearchFunc(list, st, byNamespace)
		return slices.Insert(list, at, st)
	})
	return nil
}

func (x *streamIndex) remove(st *stream) {
	if x.perPod[st.pod()]--; x.perPod[st.pod()] <= 0 {
		delete(x.perPod, st.pod())
	}
	x.edit(st, func(list []*stream) []*stream {
		at := slices.Index(list, st)
		return slices.Delete(list, at, at+1)
	})
	if _, found := slices.BinarySearchFunc(x.every, st, byNamespace); !found {
		x.spent.Set(st.Caller.Namespace, st.namespacePace, untilFull(st.namespacePace))
	}
}

// edit replaces each list that the stream belongs in.
func (x *streamIndex) edit(st *stream, edited func([]*stream) []*stream) {
	x.every = edited(x.every)
	namespaces := st.scope.Namespaces()
	if len(namespaces) == 0 {
		x.unscoped = edited(x.unscoped)
	}
	for _, namespace := range namespaces {
		if x.scoped[namespace] = edited(x.scoped[namespace]); len(x.scoped[namespace]) == 0 {
			delete(x.scoped, namespace)
		}
	}
}

func (x *streamIndex) all() iter.Seq[*stream] { return slices.Values(x.every) }

// watching yields the streams whose scope includes the Service, in order of their namespace.
func (x *streamIndex) watching(service types.NamespacedName) iter.Seq[*stream] {
	return func(yield func(*stream) bool) {
		unscoped, scoped := x.unscoped, x.scoped[service.Namespace]
		for len(unscoped)+len(scoped) > 0 {
			var st *stream
			if len(scoped) == 0 || len(unscoped) > 0 && byNamespace(unscoped[0], scoped[0]) <= 0 {
				st, unscoped = unscoped[0], unscoped[1:]
			} else if st, scoped = scoped[0], scoped[1:]; !st.scope.Includes(service) {
				continue
			}
			if !yield(st) {
				return
			}
		}
	}
}

func byNamespace(a, b *stream) int { return strings.Compare(a.Caller.Namespace, b.Caller.Namespace) }
