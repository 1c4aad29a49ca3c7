package calls

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"maps"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"mamparo.dev/mamparo/internal/sidecar/bootstrap"
	"mamparo.dev/mamparo/test/harness"
)

// provider is an outside server on port 443 of its own address.
type provider struct {
	*puppet

	address netip.Addr
}

// selfSigned returns a certificate for these names or addresses, and the PEM with which to trust it.
func selfSigned(t *testing.T, names ...string) (tls.Certificate, string) {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour), IsCA: true, BasicConstraintsValid: true}
	template.Subject.CommonName = "test"
	for _, name := range names {
		if ip := net.ParseIP(name); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, name)
		}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	require.NoError(t, err)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
}

func startProvider(t *testing.T, address netip.Addr, certificate tls.Certificate) provider {
	t.Helper()
	p := provider{puppet: newPuppet(ok), address: address}
	listener, err := net.Listen("tcp", netip.AddrPortFrom(address, 443).String())
	require.NoError(t, err)
	server := &http.Server{
		Handler:   http.HandlerFunc(p.serve),
		ErrorLog:  log.New(io.Discard, "", 0),
		TLSConfig: &tls.Config{Certificates: []tls.Certificate{certificate}, MinVersion: tls.VersionTLS13},
	}
	go func() { _ = server.ServeTLS(listener, "", "") }()
	t.Cleanup(func() { _ = server.Close() })
	return p
}

// outside starts a scene whose sidecar resolves names by a server of the test's.
func outside(t *testing.T) (*scene, *nameServer) {
	t.Helper()
	s, dns := newScene(t), startNameServer(t)
	s.resolveBy(dns)
	return s, dns
}

// resolveBy starts a new sidecar, and waits until it is ready.
func (s *scene) resolveBy(dns *nameServer) {
	s.app = s.Sidecar(harness.Bootstrap(func(options *bootstrap.Options) { options.NameServer = dns.address }))
}

// external applies an ExternalService, and returns its Service once the sidecar listens for it.
func (s *scene) external(name, spec, ca string) *harness.Service {
	s.t.Helper()
	if ca != "" {
		s.Apply(fmt.Sprintf("{apiVersion: v1, kind: ConfigMap, metadata: {name: %s}, data: {ca.crt: %q}}", name, ca))
		spec += ", tls: {caConfigMap: " + name + "}"
	}
	s.Apply(fmt.Sprintf("{apiVersion: mamparo.dev/v1alpha1, kind: ExternalService, metadata: {name: %s}, spec: {%s}}", name, spec))
	service := &harness.Service{Service: new(corev1.Service)}
	harness.Eventually(s.t, func(t *assert.CollectT) {
		require.NoError(t, s.Cluster.Client.Get(s.t.Context(), client.ObjectKey{Namespace: s.Name, Name: name}, service.Service))
		assert.Contains(t, s.app.Admin("/listeners"), "@"+service.Address())
	})
	return service
}

func TestExternalServiceIsCalledOverVerifiedTLS(t *testing.T) {
	t.Parallel()
	s, dns := outside(t)
	address := harness.NewPodIPs(t).V4
	certificate, ca := selfSigned(t, "*.rates.example", address.String())
	_, otherCA := selfSigned(t, "*.rates.example")
	rates := startProvider(t, address, certificate)
	dns.set("api.rates.example", address)
	dns.set("api.other.example", address)

	s.quotes = s.external("quotes", "host: api.rates.example", ca)
	s.policy("quotes", `timeout: {request: 30s}, retry: {}`)
	for protocol, caller := range map[string]*http.Client{"HTTP/1.1": s.app.HTTP, "HTTP/2.0": s.app.H2C} {
		rates.play(unavailable, ok)
		request, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, s.quotes.URL("/eur"), nil)
		request.Header = http.Header{"Authorization": {"key"}, "User-Agent": {""}, deadlineHeader: {"20000"}}
		response, err := harness.Do(caller, request)
		require.NoError(t, err)
		assert.Equal(t, "200", outcome(response))
		arrived := rates.lastRequest()
		require.NotNil(t, arrived.TLS, "the scheme must be https")
		assert.Equal(t, []string{protocol, "api.rates.example", "api.rates.example"}, []string{arrived.Proto, arrived.Host, arrived.TLS.ServerName})
		assert.Equal(t, http.Header{"Authorization": {"key"}}, arrived.Header)
	}

	rates.play(ok)
	for name, c := range map[string][2]string{
		"wrong-name": {"host: api.other.example", ca},
		"wrong-ca":   {"host: api.rates.example", otherCA},
		"public-cas": {"host: api.rates.example", ""},
	} {
		assert.Equal(t, "503 connect-failure", outcome(s.app.Get(s.external(name, c[0], c[1]).URL("/"))), name)
	}
	assert.Zero(t, rates.count())

	assert.Equal(t, "200", outcome(s.app.Get(s.external("by-address", "host: "+address.String(), ca).URL("/"))))
	assert.Equal(t, "503 no-endpoints", outcome(s.app.Get(s.external("unknown", "host: unknown.example", ca).URL("/"))))
}

func TestDrillAndOverrideReachAProviderAsAnyOtherCallDoes(t *testing.T) {
	t.Parallel()
	s, dns := outside(t)
	address := harness.NewPodIPs(t).V4
	certificate, ca := selfSigned(t, "api.rates.example")
	rates := startProvider(t, address, certificate)
	dns.set("api.rates.example", address)
	s.quotes = s.external("quotes", "host: api.rates.example", ca)
	s.policy("quotes", `timeout: {request: 30s}, retry: {}`)
	assert.Equal(t, "200", outcome(s.get("/")))
	plain := rates.lastRequest()

	for _, c := range [][2]string{{"FaultDrill", "delay: {percent: 100, duration: 1ms}"}, {"ResilienceOverride", "mode: Bypass"}} {
		s.Apply(fmt.Sprintf("{apiVersion: mamparo.dev/v1alpha1, kind: %s, metadata: {name: a}, spec: {targetRef: {kind: Service, name: quotes}, duration: 1h, %s}}", c[0], c[1]))
		s.Kubectl("wait", "--for=condition=Ready", "--timeout=1m", c[0]+"/a")
		assert.Equal(t, "200", outcome(s.get("/")), c[0])
		arrived := rates.lastRequest()
		assert.Equal(t, []any{plain.Host, plain.Header}, []any{arrived.Host, arrived.Header}, c[0])
	}
	assert.Equal(t, 1, s.app.Stat(`\.delays_injected$`))
}

func TestExternalHandshakeIsBoundedByTheConnectTimeout(t *testing.T) {
	t.Parallel()
	s, _ := outside(t)
	mute := s.TCPBackend(func(conn net.Conn) { _, _ = io.Copy(io.Discard, conn) })
	s.quotes = s.external("quotes", "host: "+mute.V4.String()+", port: 8080", "")
	s.policy("quotes", `timeout: {connect: 300ms}`)

	response := s.call("POST", "/", "")
	assert.Equal(t, "503 connect-failure", outcome(response))
	assert.GreaterOrEqual(t, response.Took, 850*time.Millisecond, "three tries")
	assert.Less(t, response.Took, soon)
}

func TestExternalServiceInPlaintext(t *testing.T) {
	t.Parallel()
	s, dns := outside(t)
	server := newPuppet(ok)
	dns.set("rates.example", s.Backend(server.serve).V4)

	assert.Equal(t, "200", outcome(s.app.Get(s.external("rates", "host: rates.example, port: 8080, plaintext: true", "").URL("/"))))
	assert.Equal(t, "rates.example:8080", server.lastRequest().Host)
}

func TestExternalNameThatGetsNoAnswerKeepsNoSidecarFromStarting(t *testing.T) {
	t.Parallel()
	s, dns := newScene(t), startNameServer(t)
	s.Apply("{apiVersion: mamparo.dev/v1alpha1, kind: ExternalService, metadata: {name: silent}, spec: {host: " + silentName + "}}")
	s.Kubectl("wait", "--for=condition=Ready", "--timeout=1m", "extsvc/silent")

	s.resolveBy(dns)
	assert.Equal(t, "503 no-endpoints", outcome(s.app.Get(s.external("silent", "host: "+silentName, "").URL("/"))))
}

func TestExternalAddressStaysEjectedAcrossRefreshes(t *testing.T) {
	t.Parallel()
	s, dns := outside(t)
	certificate, ca := selfSigned(t, "rates.example")
	var addresses []netip.Addr
	var failing provider
	for range 3 {
		failing = startProvider(t, harness.NewPodIPs(t).V4, certificate)
		addresses = append(addresses, failing.address)
	}
	failing.play(unavailable)
	dns.set("rates.example", addresses...)
	s.quotes = s.external("quotes", "host: rates.example", ca)
	s.policy("quotes", `outlierDetection: {consecutiveFailures: 2, ejectFor: 1h}`)

	s.inRow(12, "/")
	await(t, 1, s.ejected)
	failing.play(unavailable)
	load := s.app.Load(s.quotes.URL("/"), 20)
	answered := dns.answers()
	harness.Eventually(t, func(t *assert.CollectT) { assert.GreaterOrEqual(t, dns.answers(), answered+2) })
	load.WaitCalls(10)
	assert.Empty(t, load.Stop().Failures)
	assert.Zero(t, failing.count())
}

func TestExternalServiceLeavesOtherTLSAlone(t *testing.T) {
	t.Parallel()
	s, dns := outside(t)
	certificate, ca := selfSigned(t, "rates.example", "other.example")
	rates := startProvider(t, harness.NewPodIPs(t).V4, certificate)
	dns.set("rates.example", rates.address)
	s.external("quotes", "host: rates.example", ca)
	s.Apply(`{apiVersion: v1, kind: Service, metadata: {name: alias},
  spec: {type: ExternalName, externalName: rates.example, ports: [{name: http, port: 443}]}}`)
	s.ApplyPolicy("default", `{retry: {}, timeout: {request: 1ms}}`)

	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(ca))
	transport := &http.Transport{DialContext: s.app.DialContext, TLSClientConfig: &tls.Config{RootCAs: roots, ServerName: "other.example"}}
	defer transport.CloseIdleConnections()
	rates.play(after(50*time.Millisecond, unavailable), ok)
	request, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, "https://"+rates.address.String(), nil)
	response, err := harness.Do(&http.Client{Transport: transport}, request)
	require.NoError(t, err)
	assert.Equal(t, "503", outcome(response))
	assert.Equal(t, "other.example", rates.lastRequest().TLS.ServerName)
}

func TestExternalProviderNeverSeesAnothersCredentials(t *testing.T) {
	t.Parallel()
	s, dns := outside(t)
	certificate, ca := selfSigned(t, "*.rates.example")
	first, second := startProvider(t, harness.NewPodIPs(t).V4, certificate), startProvider(t, harness.NewPodIPs(t).V4, certificate)
	dns.set("first.rates.example", first.address)
	dns.set("second.rates.example", second.address)
	inside := newPuppet(ok)
	services := map[string]*harness.Service{
		"first":  s.external("first", "host: first.rates.example", ca),
		"inside": s.Service("inside", s.Backend(inside.serve)),
	}
	s.external("second", "host: second.rates.example", ca)
	servers := map[string]*puppet{"first": first.puppet, "second": second.puppet, "inside": inside}

	for _, c := range [][2]string{{"first", "second"}, {"inside", "second"}, {"first", "inside"}} {
		primary, backup := servers[c[0]], servers[c[1]]
		// The route asks for a header that does not go along.
		s.policy(c[0], `routes: [{name: keyed, match: {headers: [{name: X-Api-Key}]}, fallback: {service: {name: `+c[1]+`, forwardHeaders: [X-Locale, token]}}}]`)
		primary.play(unavailable)
		backup.play(ok)

		response := s.app.Get(services[c[0]].URL("/"), "Authorization: secret", "Cookie: secret", "X-Api-Key: secret",
			"Accept: text/rate", "Accept-Language: pt", "Content-Type: text/query", "Traceparent: 1", "X-Locale: pt",
			`If-Match: "7"`, "Range: bytes=0-9")
		require.Equal(t, "200 status service", outcome(response), c)
		assert.Equal(t, "secret", primary.lastRequest().Header.Get("Authorization"))
		arrived := backup.lastRequest().Header
		arrived.Del("X-Forwarded-Proto")
		assert.Equal(t, []string{"Accept", "Accept-Language", "Content-Type", "If-Match", "Range", "Traceparent", "X-Locale"}, slices.Sorted(maps.Keys(arrived)), c)

		for query, want := range map[string]string{
			"?base=eur&Access_Key=secret": "503 status", "?key=secret": "503 status",
			"?monkey=1&sort=key": "200 status service", "?token=page-2": "200 status service",
		} {
			response = s.app.Get(services[c[0]].URL("/"+query), "X-Api-Key: secret")
			assert.Equal(t, want, outcome(response), "%v %s", c, query)
			assertNoInternalHeaders(t, response.Header)
			assert.NotContains(t, backup.lastRequest().RequestURI, "secret")
		}
	}
	assert.Equal(t, "second.rates.example", second.lastRequest().Host)
}
