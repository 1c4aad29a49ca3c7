package catalog

import (
	"errors"
	"fmt"
	"slices"

	"mamparo.dev/mamparo/api/v1alpha1"
)

// What one namespace may ask for. docs/limits.md gives the reasons, and what they hold in practice.
const (
	// defaultShareMiB is half of what a new sidecar's memory limit has to spare.
	defaultShareMiB = 256
	// The operator renders an eighth of the share, and sidecars keep a quarter of it after its removal.
	configPerShare   = 8
	drainingPerShare = 4
	// sharePerLookup bounds the names that every sidecar asks the cluster's DNS for.
	sharePerLookup = 2 << 20

	maxClassConfig = 2 << 20
	// These two count on one Service.
	maxObjects = 512
	maxClasses = 256
	// maxWide counts the policies and overrides that name no Service.
	maxWide = 256
)

// ErrOverLimit is why an object that is valid is not in force.
var ErrOverLimit = errors.New("over a limit")

// overLimit names limits and never amounts, so that status is not written again as those change.
func overLimit(format string, args ...any) error {
	return fmt.Errorf("%w: "+format, append([]any{ErrOverLimit}, args...)...)
}

const raiseShare = "a ClusterResiliencePolicy can raise limits.namespaceShareMiB"

// ledger adds up what one namespace asks for.
type ledger struct {
	catalog   *Catalog
	namespace string
	share     int
	// defaults is what cluster defaults ask of each HTTP port.
	defaults demand

	accounts map[key]*account
	total    cost
}

// account is what the namespace asks of one Service.
type account struct {
	shape   shape
	objects int
	// broad is for all callers that the namespace speaks for, and narrow adds to it by ServiceAccount.
	broad  demand
	narrow map[string]demand
	cost   cost
}

func (c *Catalog) newLedger(namespace string) *ledger {
	l := &ledger{catalog: c, namespace: namespace, accounts: map[key]*account{}}
	for _, p := range c.clusterPolicies {
		if !c.selects(p, namespace) {
			continue
		}
		spec := &p.object.Spec
		if spec.Defaults != nil {
			l.defaults = l.defaults.plus(demand{ports: 1, inherited: retryText(spec.Defaults.Retry), timeoutOff: switchesOff(spec.Defaults.Timeout)})
		}
		if limits := spec.Limits; limits != nil && limits.NamespaceShareMiB != nil && !slices.Contains(limits.ExemptNamespaces, v1alpha1.Label(namespace)) {
			if share := int(*limits.NamespaceShareMiB) << 20; l.share == 0 || share < l.share {
				l.share = share
			}
		}
	}
	if l.share == 0 {
		l.share = defaultShareMiB << 20
	}
	return l
}

// open charges for what a Service gets with no claim on it.
func (l *ledger) open(k key) error {
	a := &account{shape: onePort}
	if k.Namespace == l.namespace {
		a.shape = l.catalog.shapeOf(k)
	}
	if a.shape.shared {
		// Other namespaces are charged for one port of it, and must not get thousands for that.
		whole := demand{ports: a.shape.ports}.costOn(a.shape)
		if whole.config > maxClassConfig || whole.memory > l.share {
			return overLimit("with a plain policy on each port, its config would pass %d MiB, or its endpoints the %d MiB that a namespace may take of each sidecar",
				maxClassConfig>>20, l.share>>20)
		}
		if a.broad = l.defaults.onPorts(a.shape.httpPorts); l.catalog.services[k].External != nil {
			a.broad.ports = a.shape.ports
		}
		if a.broad.ports > 0 {
			a.cost = a.broad.costOn(a.shape)
		}
	}
	total := l.total.plus(a.cost)
	if err := l.check(total); err != nil {
		return err
	}
	l.accounts[k], l.total = a, total
	return nil
}

// charge adds a claim to the accounts of these Services, which are open, or else to none of them.
func (l *ledger) charge(c *claim, services []key) error {
	each := c.each
	for _, k := range slices.Compact(slices.Clone(c.fallbacks)) {
		// Routes may name different ports of one Service, and each port is a cluster.
		s := l.catalog.shapeOf(k)
		clusters := min(s.ports, len(c.fallbacks))
		each = each.plus(demand{backups: clusters, backupHosts: clusters * s.hosts, backupCABytes: clusters * s.caBytes, backupLookups: clusters * s.lookups})
	}
	total, costs := l.total, make([]cost, len(services))
	for i, k := range services {
		a := l.accounts[k]
		var err error
		if costs[i], err = a.costWith(c, each.onPorts(c.portsOf(k, a.shape)), k); err != nil {
			return err
		}
		total = total.minus(a.cost).plus(costs[i])
		if err := l.check(total); err != nil {
			return err
		}
	}
	for i, k := range services {
		a := l.accounts[k]
		a.add(c, each.onPorts(c.portsOf(k, a.shape)), costs[i])
	}
	l.total = total
	return nil
}

// lookups grows with the share, and does not shrink with it: it is not memory that they take.
func (l *ledger) lookups() int { return max(l.share, defaultShareMiB<<20) / sharePerLookup }

func (l *ledger) check(total cost) error {
	switch {
	case total.memory > l.share:
		return overLimit("the Services of namespace %s may take %d MiB of each sidecar; use fewer routes, ports or bulkheads, or %s",
			l.namespace, l.share>>20, raiseShare)
	case total.config > l.share/configPerShare:
		return overLimit("the policies of namespace %s may come to %d MiB of config, for all classes of caller together; use fewer routes or callers, or %s",
			l.namespace, l.share/configPerShare>>20, raiseShare)
	case total.lookups > l.lookups():
		return overLimit("the ExternalServices of namespace %s may have each sidecar keep up %d DNS lookups; use fewer of them, or fewer bulkheads and fallbacks on them, or %s",
			l.namespace, l.lookups(), raiseShare)
	}
	return nil
}

// costWith is what the account would cost with a claim's demand added.
func (a *account) costWith(c *claim, d demand, service key) (cost, error) {
	if a.objects >= maxObjects {
		return cost{}, overLimit("one namespace may have %d policies, drills and overrides on Service %s", maxObjects, service)
	}
	total, classes, largest := a.cost, len(a.narrow), 0
	class := func(d demand) int {
		config := d.costOn(a.shape).config
		largest = max(largest, config)
		return config
	}
	if len(c.accounts) == 0 {
		broad := a.broad.plus(d)
		total = broad.costOn(a.shape)
		total.config = class(broad)
		for _, narrow := range a.narrow {
			total.config += class(broad.plus(narrow))
		}
	} else if a.cost == (cost{}) {
		total.config = class(a.broad)
	}
	for _, name := range c.accounts {
		narrow, known := a.narrow[name]
		if known {
			total.config -= class(a.broad.plus(narrow))
		} else {
			classes++
		}
		total.config += class(a.broad.plus(narrow).plus(d))
	}
	switch {
	case classes > maxClasses:
		return cost{}, overLimit("one namespace may name %d ServiceAccounts as callers of Service %s", maxClasses, service)
	case largest > maxClassConfig:
		return cost{}, overLimit("Service %s may have %d MiB of config for one class of caller; use fewer routes, ports or drills, or shorter bodies", service, maxClassConfig>>20)
	}
	return total, nil
}

func (a *account) add(c *claim, d demand, total cost) {
	a.objects, a.cost = a.objects+1, total
	if len(c.accounts) == 0 {
		a.broad = a.broad.plus(d)
	} else if a.narrow == nil {
		a.narrow = map[string]demand{}
	}
	for _, name := range c.accounts {
		a.narrow[name] = a.narrow[name].plus(d)
	}
}
