---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: clusterresiliencepolicies.mamparo.dev
spec:
  group: mamparo.dev
  names:
    categories:
    - mamparo
    kind: ClusterResiliencePolicy
    listKind: ClusterResiliencePolicyList
    plural: clusterresiliencepolicies
    shortNames:
    - crp
    singular: clusterresiliencepolicy
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .status.proxies
      name: Proxies
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: |-
          ClusterResiliencePolicy sets defaults for many namespaces at once, and limits that their
          own policies cannot exceed.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          spec:
            description: Spec holds the defaults and limits, and says where they apply.
            properties:
              defaults:
                description: |-
                  Defaults apply to every HTTP, HTTP/2 and gRPC port in those namespaces, for each field
                  that no other policy sets.
                properties:
                  bulkhead:
                    description: |-
                      Bulkhead caps what each calling pod has outstanding, so that a slow dependency cannot
                      use up its callers. A call over the cap fails at once with 503.
                    properties:
                      enabled:
                        description: |-
                          Enabled set to false switches this block off, whatever less specific policies say.
                          Mentioning the block switches it on.
                        type: boolean
                      maxConnections:
                        description: |-
                          MaxConnections is the number of connections that one pod may have open. Over HTTP/1.1
                          further calls wait for a free one, but each endpoint is always allowed one connection.
                          It is the only limit that applies to a TCP port.
                        format: int32
                        minimum: 1
                        type: integer
                      maxPendingRequests:
                        description: |-
                          MaxPendingRequests is the number of calls that may wait for a connection. A call
                          also waits while its own connection opens, so this bounds a burst on a cold pool.
                        format: int32
                        minimum: 1
                        type: integer
                      maxRequests:
                        description: MaxRequests is the number of calls that one pod
                          may have under way.
                        format: int32
                        minimum: 1
                        type: integer
                    type: object
                  circuitBreaker:
                    description: |-
                      CircuitBreaker fails calls at once while the Service is broken, and then lets a few
                      probes find out whether it has healed. "circuitBreaker: {}" gives the defaults.
                    properties:
                      consecutiveFailures:
                        description: |-
                          ConsecutiveFailures opens the breaker after this many failed calls in a row.
                          The default is 5; 0 leaves it to failurePercent alone.
                        format: int32
                        maximum: 10000
                        minimum: 0
                        type: integer
                      enabled:
                        description: |-
                          Enabled set to false switches this block off, whatever less specific policies say.
                          Mentioning the block switches it on.
                        type: boolean
                      failurePercent:
                        description: |-
                          FailurePercent opens the breaker when this share of the calls in the window failed.
                          The default is 50; 0 leaves it to consecutiveFailures alone.
                        format: int32
                        maximum: 100
                        minimum: 0
                        type: integer
                      minRequests:
                        description: |-
                          MinRequests is the number of calls that the window needs before failurePercent
                          counts. The default is 20.
                        format: int32
                        maximum: 1000000
                        minimum: 1
                        type: integer
                      openFor:
                        description: OpenFor is how long calls fail at once before
                          the Service is probed. The default is 30s.
                        maxLength: 28
                        type: string
                        x-kubernetes-validations:
                        - message: must be a duration above zero in whole h, m, s
                            or ms of up to five digits each, such as 250ms, 2s or
                            1m30s
                          rule: self.matches('^([0-9]{1,5}(h|m|s|ms)){1,4}$') && self.matches('[1-9]')
                      probes:
                        description: |-
                          Probes is the number of calls let through after openFor. If all succeed the breaker
                          closes; if one fails it opens again. A probe is not retried. The default is 1.
                        format: int32
                        maximum: 100
                        minimum: 1
                        type: integer
                      shared:
                        description: |-
                          Shared makes one breaker of those of a namespace's pods: once a quorum has opened, all
                          fail fast, and one pod probes for the rest. Without it each pod decides alone.
                          "shared: {}" gives the defaults.
                        properties:
                          enabled:
                            description: |-
                              Enabled set to false switches this block off, whatever less specific policies say.
                              Mentioning the block switches it on.
                            type: boolean
                          quorum:
                            description: |-
                              Quorum is the number of pods whose own breakers must be open for all to fail fast.
                              With fewer pods than this, each keeps to its own. The default is 2.
                            format: int32
                            maximum: 100
                            minimum: 1
                            type: integer
                        type: object
                      window:
                        description: Window is the time over which failurePercent
                          is measured. The default is 1m.
                        maxLength: 28
                        type: string
                        x-kubernetes-validations:
                        - message: must be a duration above zero in whole h, m, s
                            or ms of up to five digits each, such as 250ms, 2s or
                            1m30s
                          rule: self.matches('^([0-9]{1,5}(h|m|s|ms)){1,4}$') && self.matches('[1-9]')
                    type: object
                    x-kubernetes-validations:
                    - message: 'consecutiveFailures and failurePercent cannot both
                        be 0; switch the breaker off with enabled: false'
                      rule: '!has(self.consecutiveFailures) || !has(self.failurePercent)
                        || self.consecutiveFailures > 0 || self.failurePercent > 0'
                  outlierDetection:
                    description: |-
                      OutlierDetection takes endpoints that fail or hang out of rotation for a while.
                      It never removes the last one. "outlierDetection: {}" gives the defaults.
                    properties:
                      consecutiveFailures:
                        description: |-
                          ConsecutiveFailures ejects an endpoint after this many failed tries in a row.
                          A gRPC status counts only if it comes before any headers, and resource-exhausted never.
                          The default is 5.
                        format: int32
                        maximum: 10000
                        minimum: 1
                        type: integer
                      ejectFor:
                        description: EjectFor is how long an endpoint stays out. The
                          default is 30s.
                        maxLength: 28
                        type: string
                        x-kubernetes-validations:
                        - message: must be a duration above zero in whole h, m, s
                            or ms of up to five digits each, such as 250ms, 2s or
                            1m30s
                          rule: self.matches('^([0-9]{1,5}(h|m|s|ms)){1,4}$') && self.matches('[1-9]')
                      enabled:
                        description: |-
                          Enabled set to false switches this block off, whatever less specific policies say.
                          Mentioning the block switches it on.
                        type: boolean
                      failurePercent:
                        description: |-
                          FailurePercent also ejects an endpoint that fails at least this share of its tries,
                          once it has had ten in a quarter of ejectFor (at most 10s). It is off by default.
                        format: int32
                        maximum: 100
                        minimum: 1
                        type: integer
                      maxEjectedPercent:
                        description: |-
                          MaxEjectedPercent is the share of endpoints that may be out at once. 50 is the default
                          and the highest value. Of two or more endpoints, one can always go.
                        format: int32
                        maximum: 50
                        minimum: 1
                        type: integer
                    type: object
                  retry:
                    description: |-
                      Retry repeats failed calls, where that is safe: a request that may have reached a
                      server is repeated only if its method is idempotent, it carries the idempotency key
                      header, or its route says idempotent. gRPC counts as POST. "retry: {}" gives the defaults.
                    properties:
                      backoff:
                        description: 'Backoff is the wait between tries: exponential,
                          with full jitter.'
                        properties:
                          base:
                            description: |-
                              Base is the longest wait before the first retry; it doubles for each further one.
                              The default is 25ms.
                            maxLength: 28
                            type: string
                            x-kubernetes-validations:
                            - message: must be a duration above zero in whole h, m,
                                s or ms of up to five digits each, such as 250ms,
                                2s or 1m30s
                              rule: self.matches('^([0-9]{1,5}(h|m|s|ms)){1,4}$')
                                && self.matches('[1-9]')
                          max:
                            description: Max is where the doubling stops. The default
                              is 250ms, or ten times a longer base.
                            maxLength: 28
                            type: string
                            x-kubernetes-validations:
                            - message: must be a duration above zero in whole h, m,
                                s or ms of up to five digits each, such as 250ms,
                                2s or 1m30s
                              rule: self.matches('^([0-9]{1,5}(h|m|s|ms)){1,4}$')
                                && self.matches('[1-9]')
                        type: object
                        x-kubernetes-validations:
                        - fieldPath: .base
                          message: base must not be longer than max
                          rule: '!has(self.base) || !has(self.max) || duration(self.base)
                            <= duration(self.max)'
                      budget:
                        description: Budget caps the retries that are under way at
                          once.
                        properties:
                          percent:
                            description: |-
                              Percent is how many retries may be under way for each 100 calls that the pod has begun in
                              the last 10 seconds. The default is 20. Three are always allowed.
                            format: int32
                            maximum: 100
                            minimum: 1
                            type: integer
                        type: object
                      enabled:
                        description: |-
                          Enabled set to false switches this block off, whatever less specific policies say.
                          Mentioning the block switches it on.
                        type: boolean
                      hedge:
                        description: |-
                          Hedge keeps a try that reaches timeout.perTry running beside the next, and takes the
                          first answer. It applies to idempotent methods and routes only, and needs perTry.
                        type: boolean
                      idempotencyKeyHeader:
                        description: |-
                          IdempotencyKeyHeader names a header, such as Idempotency-Key, with which the server
                          recognises a repeated request. Requests that carry it are retried whatever their
                          method. Set it only if the server really honours it. There is no default.
                        maxLength: 128
                        type: string
                        x-kubernetes-validations:
                        - message: must be an HTTP header name, such as X-Tenant
                          rule: self.matches('^[A-Za-z0-9!#$%&*+.^_|~-]+$')
                        - message: headers that begin with x-envoy- or x-mamparo-
                            belong to the proxy
                          rule: '!self.matches(''^(?i)x-(envoy|mamparo)-'')'
                      maxRetries:
                        description: |-
                          MaxRetries is the number of tries after the first: 2, the default, makes at most three.
                          0 also stops a call that never reached a server from moving to another endpoint.
                        format: int32
                        maximum: 10
                        minimum: 0
                        type: integer
                      maxRetryAfter:
                        description: |-
                          MaxRetryAfter is the longest Retry-After that is waited for. An answer that asks for
                          more, or for a wait that would not fit in timeout.request, or gives a date, goes back to the
                          caller unretried. The default is 5s.
                        maxLength: 28
                        type: string
                        x-kubernetes-validations:
                        - message: must be a duration in whole h, m, s or ms of up
                            to five digits each, such as 250ms, 2s or 1m30s
                          rule: self.matches('^([0-9]{1,5}(h|m|s|ms)){1,4}$')
                      retryOn:
                        description: |-
                          RetryOn lists what is retried: 5xx, any single status such as 429, reset, timeout
                          (a try that reached perTry), and the gRPC codes cancelled, deadline-exceeded, internal,
                          resource-exhausted and unavailable. A failed connection always is, and timeout takes in reset.
                          The default is [5xx, 408, 429, reset, timeout, unavailable].
                        items:
                          anyOf:
                          - type: integer
                          - type: string
                          pattern: ^([2-5][0-9][0-9]|5xx|reset|timeout|connect-failure|cancelled|deadline-exceeded|internal|resource-exhausted|unavailable)$
                          x-kubernetes-int-or-string: true
                          x-kubernetes-validations:
                          - message: must be a status from 200 to 599, 5xx, reset,
                              timeout or the name of a gRPC code
                            rule: self in ['5xx', 'reset', 'timeout', 'connect-failure',
                              'cancelled', 'deadline-exceeded', 'internal', 'resource-exhausted',
                              'unavailable'] || int(self) >= 200 && int(self) <= 599
                        maxItems: 32
                        minItems: 1
                        type: array
                        x-kubernetes-list-type: atomic
                    type: object
                  timeout:
                    description: Timeout bounds how long a caller waits. It never
                      cuts a response that is flowing.
                    properties:
                      connect:
                        description: |-
                          Connect bounds opening a connection to one endpoint. The default is 10s or, on an http2 or
                          grpc port, request if that is shorter, down to 1s. Our own sidecars allow a Service's
                          pods at least 400ms, since they try its ClusterIP after 300ms.
                        maxLength: 28
                        type: string
                        x-kubernetes-validations:
                        - message: must be a duration above zero in whole h, m, s
                            or ms of up to five digits each, such as 250ms, 2s or
                            1m30s
                          rule: self.matches('^([0-9]{1,5}(h|m|s|ms)){1,4}$') && self.matches('[1-9]')
                      connectionIdle:
                        description: |-
                          ConnectionIdle closes an unused connection to an endpoint. Set it below the server's
                          own keep-alive timeout, so that no call meets a closing connection.
                          0s is no limit, the default.
                        maxLength: 28
                        type: string
                        x-kubernetes-validations:
                        - message: must be a duration in whole h, m, s or ms of up
                            to five digits each, such as 250ms, 2s or 1m30s
                          rule: self.matches('^([0-9]{1,5}(h|m|s|ms)){1,4}$')
                      enabled:
                        description: |-
                          Enabled set to false switches this block off, whatever less specific policies say.
                          Mentioning the block switches it on.
                        type: boolean
                      perTry:
                        description: |-
                          PerTry bounds each try, until its response begins. With request 1s and perTry 300ms,
                          a try that hangs leaves time for two more. 0s is no limit, the default.
                        maxLength: 28
                        type: string
                        x-kubernetes-validations:
                        - message: must be a duration in whole h, m, s or ms of up
                            to five digits each, such as 250ms, 2s or 1m30s
                          rule: self.matches('^([0-9]{1,5}(h|m|s|ms)){1,4}$')
                      request:
                        description: |-
                          Request is the longest a caller waits in silence: for the response to begin, over all
                          tries and backoff, and then in each pause of its body. For upgrades, gRPC and
                          server-sent events it bounds each try, from the end of the request until the response
                          begins, and streamIdle bounds the pauses. A fallback Service is given this time afresh.
                          Setting it drops an inherited perTry. 0s is no limit, the default.
                        maxLength: 28
                        type: string
                        x-kubernetes-validations:
                        - message: must be a duration in whole h, m, s or ms of up
                            to five digits each, such as 250ms, 2s or 1m30s
                          rule: self.matches('^([0-9]{1,5}(h|m|s|ms)){1,4}$')
                      streamIdle:
                        description: StreamIdle ends a stream that has been silent
                          this long. 0s is no limit, the default.
                        maxLength: 28
                        type: string
                        x-kubernetes-validations:
                        - message: must be a duration in whole h, m, s or ms of up
                            to five digits each, such as 250ms, 2s or 1m30s
                          rule: self.matches('^([0-9]{1,5}(h|m|s|ms)){1,4}$')
                    type: object
                    x-kubernetes-validations:
                    - fieldPath: .perTry
                      message: perTry must not be longer than request
                      rule: '!has(self.request) || !has(self.perTry) || duration(self.request)
                        == duration(''0s'') || duration(self.perTry) <= duration(self.request)'
                type: object
              limits:
                description: |-
                  Limits clamp what any policy sets for those Services. The tightest of several holds.
                  A limit alone switches nothing on.
                properties:
                  allowOptOut:
                    description: |-
                      AllowOptOut set to false makes "enabled: false" on a whole policy do nothing.
                      The default is true.
                    type: boolean
                  exemptNamespaces:
                    description: ExemptNamespaces lists namespaces whose policies
                      these limits do not clamp.
                    items:
                      description: Label is the name of a namespace, Service, port
                        or route.
                      maxLength: 63
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      type: string
                    maxItems: 256
                    type: array
                    x-kubernetes-list-type: set
                  maxRequestTimeout:
                    description: |-
                      MaxRequestTimeout is the longest timeout.request. It also replaces 0s and a timeout
                      block that is switched off. It leaves streaming routes alone.
                    maxLength: 28
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration above zero in whole h, m, s or ms
                        of up to five digits each, such as 250ms, 2s or 1m30s
                      rule: self.matches('^([0-9]{1,5}(h|m|s|ms)){1,4}$') && self.matches('[1-9]')
                  maxRetries:
                    description: MaxRetries is the highest retry.maxRetries.
                    format: int32
                    maximum: 10
                    minimum: 0
                    type: integer
                  maxRetryBudgetPercent:
                    description: MaxRetryBudgetPercent is the highest retry.budget.percent.
                    format: int32
                    maximum: 100
                    minimum: 1
                    type: integer
                  namespaceShareMiB:
                    description: |-
                      NamespaceShareMiB is how much of each sidecar's memory the Services of one namespace may
                      take, by estimate. The default is 256, which holds about 2,600 Service ports. The operator
                      renders at most an eighth as much config for a namespace. What does not fit is OverLimit.
                    format: int32
                    maximum: 65536
                    minimum: 8
                    type: integer
                type: object
              namespaceSelector:
                description: |-
                  NamespaceSelector selects the namespaces of the called Services. Empty or left out, it
                  selects all. Defaults with a selector outrank those without.
                properties:
                  matchExpressions:
                    description: MatchExpressions must all hold too.
                    items:
                      description: LabelRequirement is a condition on one label.
                      properties:
                        key:
                          description: Key is the label's name.
                          maxLength: 317
                          type: string
                          x-kubernetes-validations:
                          - message: must be the name of a label, such as tier or
                              example.com/tier
                            rule: '!format.qualifiedName().validate(self).hasValue()'
                        operator:
                          description: Operator says how the label must relate to
                            the values.
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          description: Values are for In and NotIn.
                          items:
                            description: LabelValue is the value of a label.
                            maxLength: 63
                            pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                            type: string
                          type: array
                          x-kubernetes-list-type: atomic
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-validations:
                      - fieldPath: .values
                        message: In and NotIn need values, and other operators take
                          none
                        rule: (self.operator in ['In', 'NotIn']) == (has(self.values)
                          && size(self.values) > 0)
                    maxItems: 64
                    type: array
                    x-kubernetes-list-type: atomic
                  matchLabels:
                    additionalProperties:
                      description: LabelValue is the value of a label.
                      maxLength: 63
                      pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                      type: string
                    description: MatchLabels are labels that must all have these values.
                    maxProperties: 64
                    type: object
                    x-kubernetes-validations:
                    - message: each key must be the name of a label, such as tier
                        or example.com/tier
                      rule: self.all(key, !format.qualifiedName().validate(key).hasValue())
                type: object
            type: object
          status:
            default:
              observedGeneration: -1
            description: Status says whether the policy is in force.
            properties:
              conditions:
                description: |-
                  Conditions are Accepted (valid, and has a target), Ready (the proxies it concerns have
                  acknowledged it) and Stalled (only an edit can help).
                items:
                  description: Condition contains details for one aspect of the current
                    state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: |-
                        lastTransitionTime is the last time the condition transitioned from one status to another.
                        This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      default: ""
                      description: |-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: |-
                        observedGeneration represents the .metadata.generation that the condition was set based upon.
                        For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date
                        with respect to the current state of the instance.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: |-
                        reason contains a programmatic identifier indicating the reason for the condition's last transition.
                        Producers of specific condition types may define expected values and meanings for this field,
                        and whether the values are considered a guaranteed API.
                        The value should be a CamelCase string.
                        This field may not be empty.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      maxLength: 316
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - reason
                  - status
                  - type
                  type: object
                maxItems: 8
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              configVersion:
                description: ConfigVersion identifies the resolved config that Ready
                  speaks of.
                maxLength: 32
                type: string
              moreTargets:
                description: MoreTargets counts the Service ports that targets has
                  no room for.
                format: int32
                type: integer
              observedGeneration:
                description: ObservedGeneration is the generation that this status
                  describes.
                format: int64
                type: integer
              proxies:
                description: |-
                  Proxies is the number of proxies that had acknowledged this config when it became
                  ready. It is not updated as pods come and go.
                format: int32
                type: integer
              targets:
                description: Targets lists up to 32 Service ports, those with notes
                  first.
                items:
                  description: TargetStatus says what became of a policy on one Service
                    port.
                  properties:
                    name:
                      description: Name is the Service's name.
                      maxLength: 63
                      type: string
                    namespace:
                      description: Namespace is the Service's namespace.
                      maxLength: 63
                      type: string
                    notes:
                      description: Notes say what was clamped, repaired, overridden,
                        unsupported or not found.
                      items:
                        description: Note tells of one way in which the config in
                          force differs from what a policy says.
                        properties:
                          field:
                            description: Field is the field of the policy that it
                              concerns.
                            maxLength: 256
                            type: string
                          message:
                            description: Message says what happened, and what to do
                              about it.
                            maxLength: 1024
                            type: string
                          reason:
                            description: Reason is the kind of difference, such as
                              Clamped or Overridden.
                            maxLength: 64
                            type: string
                        required:
                        - message
                        - reason
                        type: object
                      maxItems: 16
                      type: array
                      x-kubernetes-list-type: atomic
                    port:
                      description: Port is the port number. It is absent when the
                        notes concern the whole Service.
                      format: int32
                      type: integer
                    protocol:
                      description: Protocol is what the port is treated as.
                      maxLength: 8
                      type: string
                  required:
                  - name
                  - namespace
                  type: object
                maxItems: 32
                type: array
                x-kubernetes-list-type: atomic
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
