package catalog

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/util/cert"
	"k8s.io/utils/ptr"

	"mamparo.dev/mamparo/api/v1alpha1"
	"mamparo.dev/mamparo/internal/policy"
)

// MaxCABytes is above any public CA bundle. Every calling sidecar holds a copy.
const MaxCABytes = 256 << 10

// Why an ExternalService is not in force.
var (
	ErrCANotFound     = errors.New("no CA")
	ErrServiceMissing = errors.New("its Service has not been created yet")
	ErrServiceTaken   = errors.New("a Service of this name exists and is not this ExternalService's; rename one of them")
)

type external struct {
	object  *v1alpha1.ExternalService
	problem error
	// inForce is the last revision that had no problem, and nil if there has been none.
	// Falling back to the public CAs instead would trust more than the user asked for.
	inForce *policy.External
}

// External returns an ExternalService, or nil. problem says why its spec is not in force.
func (c *Catalog) External(k types.NamespacedName) (object *v1alpha1.ExternalService, problem error) {
	e := c.externals[k]
	if e == nil {
		return nil, nil
	}
	switch service, exists := c.serviceObjects[k]; {
	case exists && !service.ownedByExternal:
		return e.object, ErrServiceTaken
	case e.problem == nil && !exists && c.live:
		return e.object, ErrServiceMissing
	case c.refused[k] != nil:
		return e.object, c.refused[k].Refusal
	default:
		return e.object, e.problem
	}
}

// ServiceFor is the Service that an ExternalService owns. It takes none of its owner's labels or
// annotations, which would make Argo CD take it for one of its own.
func ServiceFor(owner *v1alpha1.ExternalService) *corev1.Service {
	return &corev1.Service{
		Namespace: owner.Namespace,
		Name:      owner.Name,
		OwnerReferences: []metav1.OwnerReference{{
			APIVersion: v1alpha1.GroupVersion.String(), Kind: "ExternalService",
			Name: owner.Name, UID: owner.UID, Controller: new(true),
		}},
		Spec: corev1.ServiceSpec{
			Type:           corev1.ServiceTypeClusterIP,
			IPFamilyPolicy: new(corev1.IPFamilyPolicyPreferDualStack),
			Ports:          []corev1.ServicePort{{Name: "http", Protocol: corev1.ProtocolTCP, Port: 80, TargetPort: intstr.FromInt32(80)}},
		},
	}
}

func (c *Catalog) setExternal(k key, object *v1alpha1.ExternalService) {
	e := c.externals[k]
	if e != nil && object != nil && sameRevision(e.object, object, &e.object.Spec, &object.Spec) {
		return
	}
	c.changes.Externals.Insert(k)
	if e == nil {
		e = &external{}
	} else {
		c.externalsByCA.Set(authorityOf(e.object), k, false)
	}
	if object == nil {
		delete(c.externals, k)
	} else {
		e.object, c.externals[k] = object, e
		c.externalsByCA.Set(authorityOf(object), k, true)
		c.resolveExternal(e)
	}
	c.refreshService(k)
}

func (c *Catalog) setAuthority(k key, object *corev1.ConfigMap) {
	if object == nil || object.Data[v1alpha1.CAKey] == "" {
		delete(c.authorities, k)
	} else {
		c.authorities[k] = object.Data[v1alpha1.CAKey]
	}
	for user := range c.externalsByCA[k] {
		c.resolveExternal(c.externals[user])
		c.refreshService(user)
	}
}

// authorityOf names the ConfigMap with the private CA. Name is empty if there is none.
func authorityOf(object *v1alpha1.ExternalService) key {
	return key{Namespace: object.Namespace, Name: string(ptr.Deref(object.Spec.TLS, v1alpha1.ExternalTLS{}).CAConfigMap)}
}

func (c *Catalog) resolveExternal(e *external) {
	spec := e.object.Spec
	resolved := &policy.External{Host: string(spec.Host), Port: 443, Plaintext: spec.Plaintext}
	if spec.Port != nil {
		resolved.Port = uint16(*spec.Port)
	} else if spec.Plaintext {
		resolved.Port = 80
	}
	if err := CheckHost(spec.Host); err != nil && c.live {
		e.problem = err
		return
	}
	if authority := authorityOf(e.object); authority.Name != "" {
		var err error
		if resolved.CA, err = c.certificatesIn(authority); err != nil {
			e.problem = fmt.Errorf("spec.tls.caConfigMap: %w", err)
			return
		}
	}
	e.inForce, e.problem = resolved, nil
}

// CheckHost refuses what Kubernetes refuses as an endpoint. In a cluster it would send another
// team's calls to that team's own pod or node. Under mamparo run, it is the user's own machine.
func CheckHost(host v1alpha1.Subdomain) error {
	address, _ := netip.ParseAddr(string(host))
	if address.IsLoopback() || address.IsLinkLocalUnicast() || address.IsUnspecified() || strings.HasSuffix("."+string(host), ".localhost") {
		return fmt.Errorf("spec.host: %s is each caller's own pod or node, and no provider", host)
	}
	return nil
}

// certificatesIn returns only the certificates, so that a private key pasted beside them by
// mistake is not handed to every sidecar.
func (c *Catalog) certificatesIn(configMap key) (string, error) {
	text, found := c.authorities[configMap]
	switch {
	case !found:
		return "", fmt.Errorf("%w: ConfigMap %s does not exist, or has no key %s", ErrCANotFound, configMap, v1alpha1.CAKey)
	case len(text) > MaxCABytes:
		return "", fmt.Errorf("%s in ConfigMap %s is larger than %d KiB", v1alpha1.CAKey, configMap, MaxCABytes>>10)
	}
	certificates, err := cert.ParseCertsPEM([]byte(text))
	if err == nil {
		var encoded []byte
		encoded, err = cert.EncodeCertificates(certificates...)
		text = string(encoded)
	}
	if err != nil {
		return "", fmt.Errorf("%s in ConfigMap %s: %w", v1alpha1.CAKey, configMap, err)
	}
	return text, nil
}
