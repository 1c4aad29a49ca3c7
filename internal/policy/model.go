// Package policy resolves policies into the typed model that renderers read:
// merge, default, limit, repair, in that order. It has no client, clock or network.
package policy

import (
	"net/netip"
	"time"

	"k8s.io/apimachinery/pkg/types"
)

// Caller is a class of calling pods. The zero value is everyone, and a Caller
// with no ServiceAccount is every pod of its namespace.
type Caller struct {
	Namespace      string
	ServiceAccount string
}

// Protocol is what a port speaks.
type Protocol string

// The protocols. A port that declares none is ProtocolUnknown until a Unit settles it.
const (
	ProtocolUnknown Protocol = ""
	ProtocolTCP     Protocol = "tcp"
	ProtocolHTTP    Protocol = "http"
	ProtocolHTTP2   Protocol = "http2"
	ProtocolGRPC    Protocol = "grpc"
)

// IsHTTP reports whether the proxy sees requests on such a port, not only connections.
func (p Protocol) IsHTTP() bool {
	return p == ProtocolHTTP || p == ProtocolHTTP2 || p == ProtocolGRPC
}

// Port is one TCP port of a Service.
type Port struct {
	Name     string
	Number   uint16
	Protocol Protocol
}

// Upstream is where calls to one Service port go.
type Upstream struct {
	Service types.NamespacedName
	Port    Port
	// ClusterIPs holds one address per family, the primary first. Files may give none.
	ClusterIPs []netip.Addr
	// ViaClusterIP makes the ClusterIP the only endpoint, because kube-proxy's choice matters.
	ViaClusterIP bool
	// External is set when an ExternalService stands behind the Service.
	External *External
}

// External is an outside provider.
type External struct {
	Host      string
	Port      uint16
	Plaintext bool
	// CA holds the PEM certificates to trust. Empty means the system's.
	CA string
}

// IsName reports whether the host has to be resolved by DNS.
func (e *External) IsName() bool {
	_, err := netip.ParseAddr(e.Host)
	return err != nil
}

// Unit is the resolved policy for one Service port and one class of caller.
// It is immutable once resolved.
type Unit struct {
	Upstream
	// Pools holds the Service's own pool first, then those of routes.
	Pools []*Pool
	// Routes is in order of matching, and ends with the unnamed one that takes every other
	// request. A TCP port has only that one, with nothing set but Pool and ConnectRetries.
	Routes []*Route
	// Bypass is what every request gets while an override suspends policy. It is nil if none does.
	Bypass *Route
}

// Pool is a set of connections with its own limits: a cluster, to Envoy.
type Pool struct {
	// Name is that of the route that owns the pool, and empty for the Service's own.
	Name           string
	ConnectTimeout time.Duration
	// IdleTimeout closes an unused connection. Zero is never.
	IdleTimeout time.Duration
	Bulkhead    Bulkhead
	// RetryBudgetPercent is zero when no route of the pool has Retry, and then nothing may
	// hold back a call that moves to another endpoint.
	RetryBudgetPercent uint32
	Outliers           *OutlierDetection
}

// Bulkhead caps what one pod has outstanding. Zero is no limit.
type Bulkhead struct {
	MaxRequests        uint32
	MaxPendingRequests uint32
	MaxConnections     uint32
}

// OutlierDetection ejects failing endpoints.
type OutlierDetection struct {
	ConsecutiveFailures uint32
	// FailurePercent of zero is off.
	FailurePercent    uint32
	EjectFor          time.Duration
	MaxEjectedPercent uint32
}

// Route is what happens to the requests that Match selects. Nothing is left to inherit.
type Route struct {
	// Name is empty for the last route.
	Name       string
	Match      Match
	Streaming  bool
	Idempotent bool
	Pool       *Pool
	Timeouts   Timeouts
	// ConnectRetries is how often a call that never reached a server may move to another
	// endpoint. It equals Retry.MaxRetries where Retry is set.
	ConnectRetries uint32
	// Retry is nil when there is no retry block, or when it allows no retries.
	Retry    *Retry
	Breaker  *Breaker
	Fallback *Fallback
	// Overrides and Drills hold those that have not ended. Of each, the first whose time it is holds.
	Overrides []*Intervention
	Drills    []*Intervention
	// Origins says which policy each value came from.
	Origins Origins
}

// Match selects requests. The zero value selects all.
type Match struct {
	Path string
	// PathPrefix is whole segments, with no trailing slash. Empty is any path.
	PathPrefix string
	Methods    []string
	Headers    []HeaderMatch
	// GRPC selects only gRPC calls. Their service and method are in Path or PathPrefix.
	GRPC bool
}

// HeaderMatch selects requests by a header. Name is in lower case; an empty Value is any.
type HeaderMatch struct {
	Name  string
	Value string
}

// Timeouts bound one call. Zero is no limit, and PerTry never exceeds a Request that is set.
type Timeouts struct {
	Request    time.Duration
	PerTry     time.Duration
	StreamIdle time.Duration
}

// Retry repeats failed calls that are safe to repeat.
type Retry struct {
	// MaxRetries is at least 1.
	MaxRetries    uint32
	On            RetryOn
	BackoffBase   time.Duration
	BackoffMax    time.Duration
	MaxRetryAfter time.Duration
	// IdempotencyKeyHeader is in lower case, and empty when no header makes a request safe.
	IdempotencyKeyHeader string
	// Hedge is set only where Timeouts.PerTry is.
	Hedge bool
}

// RetryOn is what gets retried, besides a call that never reached a server.
type RetryOn struct {
	// ServerErrors is any 5xx that a server sent.
	ServerErrors bool
	// Statuses are further statuses, sorted.
	Statuses []uint32
	Reset    bool
	Timeout  bool
	// GRPC holds names of gRPC codes as Envoy spells them, sorted.
	GRPC []string
}

// Breaker is a three-state circuit breaker.
type Breaker struct {
	// Name is that of the route that owns the breaker. Routes with an empty one share the
	// Service port's, and have equal settings.
	Name string
	// ConsecutiveFailures and FailurePercent are each off at zero, but never both.
	ConsecutiveFailures uint32
	FailurePercent      uint32
	Window              time.Duration
	MinRequests         uint32
	OpenFor             time.Duration
	Probes              uint32
	// Quorum is how many pods of a namespace open it for all of them. Zero is not shared.
	Quorum uint32
}

// Fallback answers failed calls with the first of its fields that can. At least one is set.
type Fallback struct {
	Service       *FallbackService
	LastKnownGood *LastKnownGood
	Response      *FixedResponse
}

// FallbackService is another Service that answers in the first one's place.
type FallbackService struct {
	Upstream
	// AnyMethod is set when the route names its methods. Otherwise only ReadMethods fall back.
	AnyMethod bool
	// ForwardHeaders are in lower case, sorted.
	ForwardHeaders []string
}

// LastKnownGood answers a GET with an earlier response.
type LastKnownGood struct {
	MaxAge time.Duration
	// IgnoreHeaders are in lower case, sorted.
	IgnoreHeaders []string
}

// FixedResponse is an answer given in a policy.
type FixedResponse struct {
	// AnyMethod is set when the route names its methods. Otherwise only ReadMethods get it.
	AnyMethod   bool
	Status      uint32
	ContentType string
	Body        string
}
