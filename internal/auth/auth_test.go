package auth

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"mamparo.dev/mamparo/internal/policy"
	"mamparo.dev/mamparo/internal/sidecar"
)

// reviewer counts what the API server would be asked. test/e2e/pods has a real one judge tokens.
type reviewer struct {
	reviews, running atomic.Int32
	down             atomic.Bool
	audiences        []string
	// gate, if set, holds each review until it is closed.
	gate chan struct{}
}

func (r *reviewer) Create(_ context.Context, review *authenticationv1.TokenReview, _ metav1.CreateOptions) (*authenticationv1.TokenReview, error) {
	r.reviews.Add(1)
	r.running.Add(1)
	defer r.running.Add(-1)
	if r.gate != nil {
		<-r.gate
	}
	if r.down.Load() {
		return nil, errors.New("connection refused")
	}
	review.Status = authenticationv1.TokenReviewStatus{
		Authenticated: strings.HasSuffix(review.Spec.Token, ".signed"),
		Audiences:     r.audiences,
		User: authenticationv1.UserInfo{
			Username: "system:serviceaccount:shop:web", Extra: map[string]authenticationv1.ExtraValue{podNameKey: {"web-0"}},
		},
	}
	return review, nil
}

func newAuthenticator() (*Authenticator, *reviewer) {
	r := &reviewer{audiences: []string{sidecar.Audience}}
	return New(r), r
}

func newToken(id int, signature string) string {
	now := time.Now().Unix()
	payload := fmt.Appendf(nil, `{"jti":"%d","aud":[%q],"iat":%d,"exp":%d}`, id, sidecar.Audience, now, now+3600)
	return "header." + base64.RawURLEncoding.EncodeToString(payload) + "." + signature
}

func from(sender byte, token string) context.Context {
	ctx := peer.NewContext(context.Background(), &peer.Peer{Addr: &net.TCPAddr{IP: net.IPv4(127, 0, 0, sender), Port: 1}})
	return metadata.NewIncomingContext(ctx, metadata.Pairs(authorizationHeader, bearerPrefix+token))
}

func outcome(ctx context.Context, a *Authenticator) codes.Code {
	_, err := a.Identify(ctx, nil)
	return status.Code(err)
}

func TestATokenIsReviewedOnceAndHoldsUntilItExpires(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, r := newAuthenticator()
		call := from(1, newToken(1, "signed"))
		identity, err := a.Identify(call, nil)
		require.NoError(t, err)
		assert.Equal(t, policy.Caller{Namespace: "shop", ServiceAccount: "web"}, identity.Caller)
		assert.Equal(t, "web-0", identity.Pod)

		r.down.Store(true)
		time.Sleep(59 * time.Minute)
		assert.Equal(t, codes.OK, outcome(call, a))
		time.Sleep(time.Minute)
		assert.Equal(t, codes.Unauthenticated, outcome(call, a))
		assert.EqualValues(t, 1, r.reviews.Load())
		assert.Equal(t, codes.Unavailable, outcome(from(1, newToken(2, "signed")), a))
	})
}

func TestExpiredTokensAreForgotten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const pods = 10
		a, _ := newAuthenticator()
		for rotation := range 20 {
			for pod := range pods {
				require.Equal(t, codes.OK, outcome(from(1, newToken(rotation*pods+pod, "signed")), a))
			}
			time.Sleep(48 * time.Minute)
		}
		assert.Equal(t, 2*pods, a.holders.Load().Len(), "each pod's last two overlap")
	})
}

func TestRememberedTokensAreBoundedAndKeepNoNewOneOut(t *testing.T) {
	a, r := newAuthenticator()
	lasting := holder{expires: time.Now().AddDate(1, 0, 0)}
	for i := range rememberedTokens {
		a.remember(sha256.Sum256(fmt.Append(nil, i)), lasting)
	}
	require.Equal(t, rememberedTokens, a.holders.Load().Len())

	call := from(1, newToken(1, "signed"))
	for range 10 {
		assert.Equal(t, codes.OK, outcome(call, a))
		assert.LessOrEqual(t, a.holders.Load().Len(), rememberedTokens)
	}
	assert.EqualValues(t, 2, r.reviews.Load(), "one that overflows, and one that is remembered")
}

func TestAVerdictThatIgnoresTheAudienceIsRefused(t *testing.T) {
	a, r := newAuthenticator()
	r.audiences = nil
	assert.Equal(t, codes.Unauthenticated, outcome(from(1, newToken(1, "signed")), a))
}

func TestAReconnectStormQueuesForReview(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, r := newAuthenticator()
		r.gate = make(chan struct{})
		var proxies sync.WaitGroup
		for i := range 2000 {
			proxies.Go(func() { assert.Equal(t, codes.OK, outcome(from(1, newToken(i, "signed")), a)) })
		}
		synctest.Wait()
		assert.EqualValues(t, concurrentReviews, r.running.Load())
		close(r.gate)
		proxies.Wait()
	})
}

func TestBadTokensCostFewReviewsAndHinderNobodyElse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, r := newAuthenticator()
		for i := range 1000 {
			assert.NotEqual(t, codes.OK, outcome(from(1, newToken(i, "unsigned")), a))
			assert.Equal(t, codes.Unauthenticated, outcome(from(2, "junk"), a))
		}
		assert.EqualValues(t, refusalBurst, r.reviews.Load())
		assert.Equal(t, codes.OK, outcome(from(2, newToken(1, "signed")), a))

		time.Sleep(time.Second)
		assert.Equal(t, codes.OK, outcome(from(1, newToken(2, "signed")), a))
	})
}

func TestStreamsEndSpreadOverTheLastTenthOfTheToken(t *testing.T) {
	issued := time.Now()
	expires := issued.Add(time.Hour)
	minutes := map[int]bool{}
	for range 1000 {
		minutes[int(streamEnd(issued, expires, issued).Sub(issued).Minutes())] = true

		late := expires.Add(-time.Second)
		assert.WithinRange(t, streamEnd(issued, expires, late), late, expires)
	}
	assert.Equal(t, map[int]bool{54: true, 55: true, 56: true, 57: true, 58: true, 59: true}, minutes)
}

func FuzzReadClaims(f *testing.F) {
	f.Add(newToken(1, "signed"))
	f.Add("a.e30.c")
	f.Fuzz(func(t *testing.T, token string) {
		now := time.Now()
		if claimed, err := readClaims(token, now); err == nil {
			assert.Contains(t, claimed.Audience, sidecar.Audience)
			assert.False(t, streamEnd(time.Unix(claimed.Issued, 0), time.Unix(claimed.Expires, 0), now).Before(now))
		}
	})
}
