package ads

import (
	"strings"
	"time"
)

// Limits on what a client chooses. Each is far above what Envoy needs.
const (
	// maxNameLength bounds a resource's name and a node's id.
	maxNameLength = 512
	// maxUnknownNames bounds, for each namespace of proxies, the names that they hold or ask for
	// and that this replica has never published.
	maxUnknownNames = 50_000
	// maxStreamsPerPod allows for streams whose connection died unnoticed.
	maxStreamsPerPod = 8
	// maxPodlessStreams bounds a namespace's streams that prove no pod. A sidecar's token always does.
	// A bound for each ServiceAccount would be none, since a tenant can make more of those.
	maxPodlessStreams = 2500
	// maxReasons is how many rejections of one proxy keep their words, of maxReasonLength each.
	maxReasons      = 64
	maxReasonLength = 1024

	// Requests that are more than a reply are paced: each costs requestCost and one for each name.
	requestCost       = 10
	requestCostPerSec = 20_000
	requestCostBurst  = 400_000
	// A namespace's streams are also paced together. A proxy that reconnects lists six names for each
	// Service, so the burst has room for 4,000 that see 1,000 Services.
	namespaceCostPerSec = 500_000
	namespaceCostBurst  = 30_000_000
	// maxNamespaceWait is how far behind that pace a namespace may fall before its requests are refused.
	maxNamespaceWait = 10 * time.Second
)

// clip cuts text to at most limit bytes, and shares no memory with what it cut off.
func clip(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	return strings.Clone(strings.ToValidUTF8(text[:limit], ""))
}

// gist shortens a proxy's reason for a rejection. Envoy prints a resource that breaks a validation
// rule in full, and says what is wrong with it on the last line.
func gist(reason string) string {
	reason = strings.TrimSpace(reason)
	if _, last, found := strings.CutLast(reason, "\n: "); found {
		reason = last
	}
	return strings.Clone(clip(reason, maxReasonLength))
}
