package ads

import (
	"context"
	"time"

	"golang.org/x/time/rate"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// requestPacer holds one stream's requests to its own pace and to its namespace's.
type requestPacer struct {
	stream *stream
	own    *rate.Limiter
	logged bool
}

func newRequestPacer(st *stream) *requestPacer {
	return &requestPacer{stream: st, own: rate.NewLimiter(requestCostPerSec, requestCostBurst)}
}

// handle has the stream take in a request at its namespace's expense. The names are paid for first,
// so that a client which reconnects after each refusal gets none of them looked up.
func (p *requestPacer) handle(ctx context.Context, r *incoming) (cost int, err error) {
	if err := p.chargeNamespace(ctx, r.names); err != nil {
		return 0, err
	}
	if cost, err = p.stream.handle(r); err != nil {
		return 0, err
	}
	return cost, p.chargeNamespace(ctx, cost-r.names)
}

func (p *requestPacer) chargeNamespace(ctx context.Context, cost int) error {
	if cost == 0 {
		return nil
	}
	shared := p.stream.namespacePace
	if shared.Tokens() < -namespaceCostPerSec*maxNamespaceWait.Seconds() {
		return status.Errorf(codes.ResourceExhausted, "the proxies of namespace %q send more than %d requests or %d names a second",
			p.stream.Caller.Namespace, namespaceCostPerSec/requestCost, namespaceCostPerSec)
	}
	return p.wait(ctx, shared.ReserveN(time.Now(), cost).Delay(), "namespace")
}

// rest waits until the stream may read on, after a request of this cost.
func (p *requestPacer) rest(ctx context.Context, cost int) error {
	if cost == 0 {
		return nil
	}
	return p.wait(ctx, p.own.ReserveN(time.Now(), min(cost, requestCostBurst)).Delay(), "stream")
}

func (p *requestPacer) wait(ctx context.Context, delay time.Duration, limit string) error {
	if delay == 0 {
		return nil
	}
	if !p.logged {
		p.logged = true
		p.stream.server.options.Log.Info("Slowing a proxy's requests", "proxy", p.stream.name(), "limit", limit)
	}
	select {
	case <-time.After(delay):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// untilFull is how long a limiter takes to be as good as new.
func untilFull(l *rate.Limiter) time.Duration {
	return time.Duration((float64(l.Burst()) - l.Tokens()) / float64(l.Limit()) * float64(time.Second))
}
