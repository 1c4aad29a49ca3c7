package envoy

import (
	"net"
	"strconv"
	"time"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	commondnsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/clusters/common/dns/v3"
	dnsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/clusters/dns/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	"google.golang.org/protobuf/types/known/durationpb"

	"mamparo.dev/mamparo/internal/envoy/guard"
	"mamparo.dev/mamparo/internal/policy"
)

// systemCAs is where Envoy's official image keeps the public CAs.
const systemCAs = "/etc/ssl/certs/ca-certificates.crt"

// everyAddress makes each address of a name an endpoint, which keeps its ejection across refreshes.
var everyAddress = &clusterv3.Cluster_ClusterType{ClusterType: &clusterv3.Cluster_CustomClusterType{
	Name: "envoy.cluster.dns",
	TypedConfig: MustPack(&dnsv3.DnsCluster{
		DnsLookupFamily: commondnsv3.DnsLookupFamily_V4_PREFERRED,
		// Every sidecar asks the cluster's DNS, so each asks as seldom as the record allows.
		RespectDnsTtl:     true,
		DnsMinRefreshRate: durationpb.New(5 * time.Second),
		DnsJitter:         durationpb.New(time.Second),
		// This is for a name that does not exist, and for a TTL of zero.
		DnsRefreshRate:        durationpb.New(30 * time.Second),
		DnsFailureRefreshRate: &dnsv3.DnsCluster_RefreshRate{BaseInterval: durationpb.New(time.Second), MaxInterval: durationpb.New(30 * time.Second)},
	}),
}}

// ConnectToProvider points a cluster at an outside provider, over verified TLS unless it is plaintext.
func ConnectToProvider(cluster *clusterv3.Cluster, provider *policy.External) error {
	cluster.LoadAssignment = LoadAssignment(cluster.GetName(), SocketAddress(provider.Host, provider.Port))
	serverName, nameType := "", tlsv3.SubjectAltNameMatcher_IP_ADDRESS
	if provider.IsName() {
		cluster.ClusterDiscoveryType = everyAddress
		serverName, nameType = provider.Host, tlsv3.SubjectAltNameMatcher_DNS
	}
	if provider.Plaintext {
		return nil
	}
	trusted := &corev3.DataSource{Specifier: &corev3.DataSource_Filename{Filename: systemCAs}}
	if provider.CA != "" {
		trusted.Specifier = &corev3.DataSource_InlineString{InlineString: provider.CA}
	}
	context, err := Pack(&tlsv3.UpstreamTlsContext{
		Sni: serverName,
		CommonTlsContext: &tlsv3.CommonTlsContext{
			// As a client, Envoy would otherwise stop at 1.2.
			TlsParams: &tlsv3.TlsParameters{TlsMaximumProtocolVersion: tlsv3.TlsParameters_TLSv1_3},
			ValidationContextType: &tlsv3.CommonTlsContext_ValidationContext{ValidationContext: &tlsv3.CertificateValidationContext{
				TrustedCa:                 trusted,
				MatchTypedSubjectAltNames: []*tlsv3.SubjectAltNameMatcher{{SanType: nameType, Matcher: Exactly(provider.Host)}},
			}},
		},
	})
	cluster.TransportSocket = &corev3.TransportSocket{Name: "tls", ConfigType: &corev3.TransportSocket_TypedConfig{TypedConfig: context}}
	return err
}

// AddressToProvider gives a route's requests the provider's Host, and keeps from it what the
// proxy adds. An x-forwarded-proto of http would make many providers redirect to https for ever.
func AddressToProvider(route *routev3.Route, provider *policy.External) {
	host := provider.Host
	if provider.Plaintext && provider.Port != 80 || !provider.Plaintext && provider.Port != 443 {
		host = net.JoinHostPort(host, strconv.Itoa(int(provider.Port)))
	}
	route.GetRoute().HostRewriteSpecifier = &routev3.RouteAction_HostRewriteLiteral{HostRewriteLiteral: host}
	route.RequestHeadersToAdd = nil
	route.RequestHeadersToRemove = append(route.RequestHeadersToRemove, "x-forwarded-proto", guard.DeadlineHeader)
}
