package ads

import (
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"mamparo.dev/mamparo/internal/policy"
	"mamparo.dev/mamparo/internal/xds"
	"mamparo.dev/mamparo/internal/xds/simproxy"
)

func drawSpecs(t *rapid.T) (specs []spec) {
	for _, caller := range []policy.Caller{{}, {Namespace: "shop"}} {
		if rapid.IntRange(0, 2).Draw(t, "present") == 0 {
			continue
		}
		specs = append(specs, spec{
			caller:   caller,
			timeout:  rapid.SampledFrom([]int{1, 2, 3, unlucky}).Draw(t, "timeout"),
			connect:  rapid.SampledFrom([]int{1, 2, 3, unlucky}).Draw(t, "connect"),
			pools:    rapid.SampledFrom([][]string{nil, {"x"}, {"x", "y"}}).Draw(t, "pools"),
			fallback: rapid.Bool().Draw(t, "fallback"),
			tcp:      rapid.IntRange(0, 5).Draw(t, "tcp") == 5,
			optOut:   rapid.IntRange(0, 5).Draw(t, "optOut") == 5,
		})
	}
	return specs
}

// Besides the end, the link checks after every response that no call could meet a dead end.
func TestAfterAnyHistoryAProxyHasWhatAFreshOneGets(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		replicas := []*Server{newServer(t, xds.Update{}), newServer(t, xds.Update{})}
		options := picky("shop")
		options.Node.Calls, options.SlowDrain = rapid.SampledFrom([]string{"", "./*"}).Draw(t, "calls"), true
		proxy := connect(t, replicas[0], options)
		services := []string{"shop/a", "shop/b", "batch/c"}
		published, specsOf := xds.Update{}, map[string][]spec{}
		publish := func(service string, endpoints int, specs []spec) {
			u := update(t, service, endpoints, specs...)
			specsOf[service] = specs
			t.Logf("publish %s %+v", service, specs)
			maps.Copy(published, u)
			for _, s := range replicas {
				s.Publish(u)
			}
		}
		moves := []func() bool{proxy.serverReads, proxy.serverWrites, proxy.proxyReads}
		t.Repeat(map[string]func(*rapid.T){
			"edit": func(t *rapid.T) { publish(rapid.SampledFrom(services).Draw(t, "service"), 3, drawSpecs(t)) },
			"endpoints": func(t *rapid.T) {
				service := rapid.SampledFrom(services).Draw(t, "service")
				publish(service, rapid.IntRange(0, 3).Draw(t, "endpoints"), specsOf[service])
			},
			"messages": func(t *rapid.T) {
				for _, move := range rapid.SliceOfN(rapid.IntRange(0, 2), 1, 30).Draw(t, "moves") {
					moves[move]()
				}
			},
			"settle":    func(*rapid.T) { proxy.settle() },
			"reconnect": func(t *rapid.T) { proxy.reconnect(replicas[rapid.IntRange(0, 1).Draw(t, "replica")]) },
			"restart": func(t *rapid.T) {
				replicas[0] = newServer(t, published)
				proxy.reconnect(replicas[0])
			},
			"time passes": func(t *rapid.T) {
				sweep := func() { sweepNow(proxy.stream.server) }
				rapid.SampledFrom([]func(){proxy.endDrains, proxy.passGrace, proxy.stream.probeOpening, sweep}).Draw(t, "for")()
			},
		})

		proxy.settle()
		proxy.stream.probeOpening()
		proxy.settle()
		s := proxy.stream.server
		require.Zero(t, proxy.stream.describe().Behind, "everything has been accepted or rejected")
		for _, service := range services {
			fixed := slices.Clone(specsOf[service])
			for i := range fixed {
				fixed[i].timeout, fixed[i].connect = min(fixed[i].timeout, 4), min(fixed[i].connect, 4)
			}
			publish(service, 3, fixed)
		}
		for range 2 {
			proxy.settle()
			proxy.endDrains()
			proxy.passGrace()
		}
		proxy.settle()
		require.True(t, proxy.Ready())
		require.Equal(t, Proxy{Name: "app.shop", Caller: proxy.stream.Caller, Connected: proxy.stream.connected}, proxy.stream.describe())
		fresh := newServer(t, published)
		require.Equal(t, synced(t, fresh, options).Versions(), proxy.Versions())

		sweepNow(s)
		for kind := range xds.KindCount {
			require.ElementsMatch(t, slices.Collect(maps.Keys(fresh.store.slotByName[kind])), slices.Collect(maps.Keys(s.store.slotByName[kind])))
		}
	})
}

// FuzzHandle feeds a stream any three requests, among edits. Its neighbour must notice nothing,
// and the server must keep nothing once it has gone.
func FuzzHandle(f *testing.F) {
	encoded := func(r *request) []byte { return received(f, r).wire }
	before, after := fleet(f, 2, spec{fallback: true}), update(f, "shop/s0", 4, spec{timeout: 2})
	maps.Copy(after, update(f, "shop/s1", 0))
	want := synced(f, newServer(f, after), inShop).Versions()
	names := []string{"shop/s0/80", "shop/s1/80", "shop/none/80", "passthrough-http", "*", "", "//"}
	for kind := range xds.KindCount {
		opening := subscribe(kind, names...)
		opening.InitialResourceVersions = map[string]string{names[0]: "old", names[2]: "", names[5]: "x"}
		reply := &request{TypeUrl: kind.TypeURL(), ResponseNonce: "1", ResourceNamesUnsubscribe: names[1:]}
		f.Add(encoded(opening), encoded(reply), encoded(opening), kind%2 == 0)
		f.Add(encoded(subscribe(xds.KindCluster)), encoded(opening), encoded(reply), kind%2 == 1)
	}

	f.Fuzz(func(t *testing.T, first, second, third []byte, rejects bool) {
		s := newServer(t, before)
		neighbour, st := synced(t, s, inShop), join(t, s, node("fuzz", "").Proto())
		for i, wire := range [][]byte{first, second, third} {
			r := new(incoming)
			if r.decode(wire) != nil {
				continue
			}
			if _, err := st.handle(r); err != nil {
				break
			}
			if i == 1 {
				s.Publish(after)
			}
			sweepNow(s)
			planned(t, st, &simproxy.Decoder{})
			if i > 0 {
				answerAll(t, st, rejects)
			}
			s.Delivery(key("shop/s0"))
			s.Proxies()
		}
		s.leave(st)
		s.Publish(after)
		neighbour.settle()
		neighbour.passGrace()
		neighbour.settle()
		require.Equal(t, want, neighbour.Versions())
		sweepNow(s)
		require.Empty(t, s.store.unknownNames)
	})
}
