package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// ClusterResiliencePolicy sets defaults for many namespaces at once, and limits that their
// own policies cannot exceed.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:scope=Cluster,shortName=crp,categories=mamparo
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Reason",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].reason`
// +kubebuilder:printcolumn:name="Proxies",type=integer,JSONPath=`.status.proxies`
// +kubebuilder:printcolumn:name="Message",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].message`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type ClusterResiliencePolicy struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Spec holds the defaults and limits, and says where they apply.
	Spec ClusterResiliencePolicySpec `json:"spec"`

	// Status says whether the policy is in force.
	// +kubebuilder:default={"observedGeneration":-1}
	// +optional
	Status PolicyStatus `json:"status,omitzero"`
}

// ClusterResiliencePolicySpec holds defaults and limits, and says where they apply.
type ClusterResiliencePolicySpec struct {
	// NamespaceSelector selects the namespaces of the called Services. Empty or left out, it
	// selects all. Defaults with a selector outrank those without.
	// +optional
	NamespaceSelector *LabelSelector `json:"namespaceSelector,omitempty"`

	// Defaults apply to every HTTP, HTTP/2 and gRPC port in those namespaces, for each field
	// that no other policy sets.
	// +optional
	Defaults *Blocks `json:"defaults,omitempty"`

	// Limits clamp what any policy sets for those Services. The tightest of several holds.
	// A limit alone switches nothing on.
	// +optional
	Limits *Limits `json:"limits,omitempty"`
}

// Limits clamp what policies set.
type Limits struct {
	// MaxRequestTimeout is the longest timeout.request. It also replaces 0s and a timeout
	// block that is switched off. It leaves streaming routes alone.
	// +optional
	MaxRequestTimeout *PositiveDuration `json:"maxRequestTimeout,omitempty"`

	// MaxRetries is the highest retry.maxRetries.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=10
	// +optional
	MaxRetries *int32 `json:"maxRetries,omitempty"`

	// MaxRetryBudgetPercent is the highest retry.budget.percent.
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=100
	// +optional
	MaxRetryBudgetPercent *int32 `json:"maxRetryBudgetPercent,omitempty"`

	// AllowOptOut set to false makes "enabled: false" on a whole policy do nothing.
	// The default is true.
	// +optional
	AllowOptOut *bool `json:"allowOptOut,omitempty"`

	// NamespaceShareMiB is how much of each sidecar's memory the Services of one namespace may
	// take, by estimate. The default is 256, which holds about 2,600 Service ports. The operator
	// renders at most an eighth as much config for a namespace. What does not fit is OverLimit.
	// +kubebuilder:validation:Minimum=8
	// +kubebuilder:validation:Maximum=65536
	// +optional
	NamespaceShareMiB *int32 `json:"namespaceShareMiB,omitempty"`

	// ExemptNamespaces lists namespaces whose policies these limits do not clamp.
	// +kubebuilder:validation:MaxItems=256
	// +listType=set
	// +optional
	ExemptNamespaces []Label `json:"exemptNamespaces,omitempty"`
}

// ClusterResiliencePolicyList is a list of ClusterResiliencePolicies.
//
// +kubebuilder:object:root=true
type ClusterResiliencePolicyList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []ClusterResiliencePolicy `json:"items"`
}
