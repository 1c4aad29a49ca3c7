package auth

import (
	"context"
	"crypto/sha256"
	"net"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/cache"
	authenticationclient "k8s.io/client-go/kubernetes/typed/authentication/v1"

	"mamparo.dev/mamparo/internal/policy"
	"mamparo.dev/mamparo/internal/sidecar"
)

// +kubebuilder:rbac:groups=authentication.k8s.io,resources=tokenreviews,verbs=create

const (
	concurrentReviews = 8
	reviewTimeout     = 15 * time.Second
	rememberedTokens  = 50_000
	// queueTimeout outlasts a storm of new proxies. One that is refused only comes back to the end of the queue.
	queueTimeout = time.Minute

	// An address whose tokens the API server keeps refusing gets this many reviews, and then one a second.
	refusalBurst      = 10
	rememberedSenders = 10_000

	podNameKey = "authentication.kubernetes.io/pod-name"
)

// Authenticator checks tokens with TokenReview, and bounds what that costs the API server.
type Authenticator struct {
	reviews authenticationclient.TokenReviewInterface
	slots   chan struct{}
	// holders remembers a token, by its hash, until it expires. That is as long as a stream
	// opened with it may last anyway, and lets proxies reconnect while the API server is down.
	holders atomic.Pointer[cache.Expiring]
	// refusals holds a rate.Limiter for each address that has sent a bad token.
	refusals *cache.LRUExpireCache
}

// holder is whom a token was issued to.
type holder struct {
	caller          policy.Caller
	pod             string
	issued, expires time.Time
}

// New returns an Authenticator that has seen no token.
func New(reviews authenticationclient.TokenReviewInterface) *Authenticator {
	a := &Authenticator{
		reviews:  reviews,
		slots:    make(chan struct{}, concurrentReviews),
		refusals: cache.NewLRUExpireCache(rememberedSenders),
	}
	a.holders.Store(cache.NewExpiring())
	return a
}

func (a *Authenticator) authenticate(ctx context.Context) (holder, error) {
	token, err := bearerToken(ctx)
	if err != nil {
		return holder{}, err
	}
	claimed, err := readClaims(token, time.Now())
	if err != nil {
		return holder{}, status.Error(codes.Unauthenticated, err.Error())
	}
	key := sha256.Sum256([]byte(token))
	if known, found := a.holders.Load().Get(key); found {
		return known.(holder), nil
	}

	ctx, cancel := context.WithTimeout(ctx, queueTimeout)
	defer cancel()
	select {
	case a.slots <- struct{}{}:
		defer func() { <-a.slots }()
	case <-ctx.Done():
		return holder{}, status.Error(codes.Unavailable, "too many tokens are waiting for review")
	}
	sender := senderOf(ctx)
	if limiter, found := a.refusals.Get(sender); found && limiter.(*rate.Limiter).Tokens() < 1 {
		return holder{}, status.Error(codes.ResourceExhausted, "too many bad tokens have come from this address")
	}
	proven, err := a.review(ctx, token)
	if status.Code(err) == codes.Unauthenticated {
		a.countRefusal(sender)
	}
	if err != nil {
		return holder{}, err
	}
	proven.issued, proven.expires = time.Unix(claimed.Issued, 0), time.Unix(claimed.Expires, 0)
	a.remember(key, proven)
	return proven, nil
}

// remember also drops the tokens that have expired. If too many are left it forgets all, which costs each
// a review. Remembering no more would let one tenant's long-lived tokens keep everyone else's out.
func (a *Authenticator) remember(key [sha256.Size]byte, proven holder) {
	holders := a.holders.Load()
	if _, found := holders.Get(key); found {
		return // Each Set takes memory until it expires, even of the same key.
	}
	holders.Set(key, proven, time.Until(proven.expires))
	if holders.Len() > rememberedTokens {
		a.holders.CompareAndSwap(holders, cache.NewExpiring())
	}
}

func (a *Authenticator) review(ctx context.Context, token string) (holder, error) {
	// A caller that hangs up must not escape the verdict, and the count of refusals with it.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), reviewTimeout)
	defer cancel()
	review, err := a.reviews.Create(ctx, &authenticationv1.TokenReview{
		Spec: authenticationv1.TokenReviewSpec{Token: token, Audiences: []string{sidecar.Audience}},
	}, metav1.CreateOptions{})
	if err != nil {
		return holder{}, status.Errorf(codes.Unavailable, "the token could not be reviewed: %v", err)
	}
	// An authenticator that knows nothing of audiences passes a token and returns none.
	if !review.Status.Authenticated || !slices.Contains(review.Status.Audiences, sidecar.Audience) {
		return holder{}, status.Error(codes.Unauthenticated, "the API server refused the token")
	}
	caller, err := serviceAccount(review.Status.User.Username)
	if err != nil {
		return holder{}, status.Error(codes.Unauthenticated, err.Error())
	}
	proven := holder{caller: caller}
	if pods := review.Status.User.Extra[podNameKey]; len(pods) == 1 {
		proven.pod = pods[0]
	}
	return proven, nil
}

func (a *Authenticator) countRefusal(sender string) {
	limiter, found := a.refusals.Get(sender)
	if !found {
		limiter = rate.NewLimiter(1, refusalBurst)
	}
	limiter.(*rate.Limiter).Reserve()
	a.refusals.Add(sender, limiter, time.Minute)
}

func senderOf(ctx context.Context) string {
	sender, found := peer.FromContext(ctx)
	if !found {
		return ""
	}
	host, _, _ := net.SplitHostPort(sender.Addr.String())
	return host
}
