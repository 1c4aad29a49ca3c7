// Package bootstrap builds the command line that starts Envoy as a sidecar. The injector,
// `mamparo run` and the tests all start Envoy from it, so they cannot disagree.
package bootstrap

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"time"

	bootstrapv3 "github.com/envoyproxy/go-control-plane/envoy/config/bootstrap/v3"
	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	internallistenerv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/bootstrap/internal_listener/v3"
	caresv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/network/dns_resolver/cares/v3"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/structpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"mamparo.dev/mamparo/internal/envoy"
)

// DefaultDrainTime is how long a removed listener keeps serving its open connections. The end
// of a drain cuts whatever still runs, so it is long.
const DefaultDrainTime = time.Hour

const configFlag = "--config-yaml"

// Options describes one proxy.
type Options struct {
	Node Node
	XDS  XDS
	// AdminSocket is the path of the Unix socket for Envoy's admin interface, which is never on
	// the network. Linux allows 107 bytes.
	AdminSocket string
	// Capture lists the loopback addresses that redirected connections arrive at. Without any,
	// the proxy has only the listeners that xDS binds.
	Capture []netip.AddrPort
	// Status lists the addresses that serve ReadyPath and MetricsPath, and nothing else.
	Status []netip.AddrPort
	// Workers is the number of worker threads, by default one. Each has its own breakers.
	Workers int
	// DrainTime replaces DefaultDrainTime.
	DrainTime time.Duration
	// NameServer replaces those of resolv.conf.
	NameServer netip.AddrPort
}

// Node is what the proxy says about itself. Over TLS the server takes the namespace and
// ServiceAccount from the token instead.
type Node struct {
	// ID is unique among proxies. A sidecar's is POD.NAMESPACE.
	ID             string
	Namespace      string
	ServiceAccount string
	// Calls is the mamparo.dev/calls annotation. Empty means every Service.
	Calls string
}

// Args returns Envoy's arguments, bootstrap included. Equal options give equal arguments.
func Args(options Options) ([]string, error) {
	config := Config(options)
	if err := config.ValidateAll(); err != nil {
		return nil, fmt.Errorf("invalid bootstrap: %w", err)
	}
	text, err := marshal(config)
	if err != nil {
		return nil, err
	}
	return []string{
		"--concurrency", strconv.Itoa(max(options.Workers, 1)),
		"--drain-strategy", "immediate",
		"--drain-time-s", strconv.Itoa(int(cmp.Or(options.DrainTime, DefaultDrainTime).Seconds())),
		// Hot restart claims shared memory by a fixed id, which two proxies on one host would fight over.
		"--disable-hot-restart",
		"--log-level", "warn",
		configFlag, text,
	}, nil
}

// CallsIn reads Node.Calls back from Args. The annotations that it came from may have changed since.
func CallsIn(args []string) (string, error) {
	var config struct {
		Node struct{ Metadata struct{ Calls string } }
	}
	at := slices.Index(args, configFlag) + 1
	if at == 0 || at == len(args) || json.Unmarshal([]byte(args[at]), &config) != nil {
		return "", errors.New("the arguments of its sidecar are not those that the injector writes")
	}
	return config.Node.Metadata.Calls, nil
}

// Config returns the bootstrap alone.
func Config(options Options) *bootstrapv3.Bootstrap {
	static := &bootstrapv3.Bootstrap_StaticResources{Clusters: []*clusterv3.Cluster{xdsCluster(options.XDS, options.Node)}}
	// Capture is static, so that traffic passes while the operator is absent.
	if len(options.Capture) > 0 {
		static.Listeners = append(static.Listeners, captureListener(options.Capture))
		static.Clusters = append(static.Clusters, passthroughCluster())
	}
	if len(options.Status) > 0 {
		static.Listeners = append(static.Listeners, statusListener(options.Status))
		static.Clusters = append(static.Clusters, adminCluster(options.AdminSocket))
	}
	return &bootstrapv3.Bootstrap{
		Node:             options.Node.Proto(),
		Admin:            &bootstrapv3.Admin{Address: pipeAddress(options.AdminSocket)},
		DynamicResources: dynamicResources(),
		StaticResources:  static,
		BootstrapExtensions: []*corev3.TypedExtensionConfig{
			{Name: "envoy.bootstrap.internal_listener", TypedConfig: pack(&internallistenerv3.InternalListener{})},
		},
		TypedDnsResolverConfig: resolver(options.NameServer),
		LayeredRuntime:         runtimeFlags(),
		StatsConfig:            statsConfig(),
		DeferredStatOptions:    &bootstrapv3.Bootstrap_DeferredStatOptions{EnableDeferredCreationStats: true},
		// A worker sets up a cluster, from config that is already here, at its first call to it.
		ClusterManager: &bootstrapv3.ClusterManager{EnableDeferredClusterCreation: true},
		// Stats are only ever pulled, so an idle proxy need not wake to flush them.
		StatsFlush: &bootstrapv3.Bootstrap_StatsFlushOnAdmin{StatsFlushOnAdmin: true},
	}
}

// Proto is the node as Envoy sends it.
func (n Node) Proto() *corev3.Node {
	metadata := map[string]*structpb.Value{
		"namespace":      structpb.NewStringValue(n.Namespace),
		"serviceAccount": structpb.NewStringValue(n.ServiceAccount),
	}
	if n.Calls != "" {
		metadata["calls"] = structpb.NewStringValue(n.Calls)
	}
	return &corev3.Node{Id: n.ID, Cluster: "mamparo", Metadata: &structpb.Struct{Fields: metadata}}
}

// resolver gives up early. A proxy starts only when each ExternalService's name has had its first
// lookup, and by default one team's name that gets no answer would hold every new pod for over a minute.
func resolver(nameServer netip.AddrPort) *corev3.TypedExtensionConfig {
	config := &caresv3.CaresDnsResolverConfig{QueryTimeoutSeconds: wrapperspb.UInt64(1), QueryTries: wrapperspb.UInt32(2)}
	if nameServer.IsValid() {
		config.Resolvers = []*corev3.Address{envoy.SocketAddress(nameServer.Addr().String(), nameServer.Port())}
	}
	return &corev3.TypedExtensionConfig{Name: "envoy.network.dns_resolver.cares", TypedConfig: pack(config)}
}

func runtimeFlags() *bootstrapv3.LayeredRuntime {
	flags := map[string]*structpb.Value{
		// Without it a timeout reaches a gRPC caller as UNAVAILABLE, which invites a retry.
		"envoy.reloadable_features.grpc_timeout_returns_deadline_exceeded": structpb.NewBoolValue(true),
		// A route's list of methods is a regular expression, and the longest exceeds the default of 100.
		"re2.max_program_size.error_level": structpb.NewNumberValue(1000),
	}
	return &bootstrapv3.LayeredRuntime{Layers: []*bootstrapv3.RuntimeLayer{{
		Name:           "static",
		LayerSpecifier: &bootstrapv3.RuntimeLayer_StaticLayer{StaticLayer: &structpb.Struct{Fields: flags}},
	}}}
}

// marshal gives compact JSON. protojson alone varies its spacing from build to build.
func marshal(message proto.Message) (string, error) {
	spaced, err := protojson.MarshalOptions{UseProtoNames: true}.Marshal(message)
	if err != nil {
		return "", fmt.Errorf("marshal bootstrap: %w", err)
	}
	var compact bytes.Buffer
	if err := json.Compact(&compact, spaced); err != nil {
		return "", fmt.Errorf("marshal bootstrap: %w", err)
	}
	return compact.String(), nil
}

// pack wraps a message built in this package, where marshalling cannot fail.
func pack(message proto.Message) *anypb.Any {
	packed, err := anypb.New(message)
	if err != nil {
		panic(err)
	}
	return packed
}
