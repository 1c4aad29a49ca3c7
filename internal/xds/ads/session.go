package ads

import (
	"context"
	"errors"
	"io"
	"sync/atomic"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"mamparo.dev/mamparo/internal/calls"
	"mamparo.dev/mamparo/internal/xds"
)

var (
	errClosed  = status.Error(codes.Unavailable, "this replica is shutting down")
	errExpired = status.Error(codes.Unauthenticated, "the stream's credentials have expired")
	errSilent  = status.Error(codes.DeadlineExceeded, "the proxy did not send a request, read a response or answer it in time")
)

// session moves one stream's messages. A gRPC send or receive can be interrupted only by the
// handler's return, so each has a goroutine, and the handler keeps the time. The sender's lasts only
// while it has work, since stacks are much of what an idle proxy costs.
type session struct {
	server *Server
	conn   grpc.ServerStream
	ctx    context.Context
	end    context.CancelCauseFunc
	// slow is set once the stream has overrun a turn. It takes no more, which would only hold up others.
	slow atomic.Bool
}

// DeltaAggregatedResources serves one proxy until it leaves, breaks a limit or the server closes.
func (s *Server) DeltaAggregatedResources(conn discoveryv3.AggregatedDiscoveryService_DeltaAggregatedResourcesServer) error {
	ctx, end := context.WithCancelCause(conn.Context())
	defer end(nil)
	defer context.AfterFunc(s.lifetime, func() { end(errClosed) })()
	c := &session{server: s, conn: conn, ctx: ctx, end: end}

	admitted := make(chan *stream)
	go func() { end(c.receive(admitted)) }()
	select {
	case st := <-admitted:
		c.supervise(st)
	case <-ctx.Done():
	}
	err := context.Cause(ctx)
	if errors.Is(err, io.EOF) {
		return nil
	}
	if code := status.Code(err); code == codes.DeadlineExceeded || code == codes.ResourceExhausted {
		s.metrics.cutOff.WithLabelValues(code.String()).Inc()
	}
	return err
}

// receive admits the proxy and then handles its requests.
func (c *session) receive(admitted chan<- *stream) error {
	silent := time.AfterFunc(c.server.options.ReplyTimeout, func() { c.end(errSilent) })
	request := new(incoming)
	err := c.conn.RecvMsg(request)
	silent.Stop()
	if err != nil {
		return err
	}
	st, err := c.admit(request.head.GetNode())
	if err != nil {
		return err
	}
	defer c.server.leave(st)
	select {
	case admitted <- st:
	case <-c.ctx.Done():
		return nil
	}

	pace := newRequestPacer(st)
	pause := time.AfterFunc(openingPause, st.probeOpening)
	defer pause.Stop()
	for handled := 0; ; handled++ {
		cost, err := pace.handle(c.ctx, request)
		if err != nil {
			if c.ctx.Err() == nil {
				c.server.options.Log.Info("Ending a proxy's stream", "proxy", st.name(), "reason", err.Error())
			}
			return err
		}
		request.release()
		if handled < int(xds.KindCount) {
			pause.Reset(openingPause)
		}
		if err := pace.rest(c.ctx, cost); err != nil {
			return err
		}
		if err := c.conn.RecvMsg(request); err != nil {
			return err
		}
	}
}

func (c *session) admit(node *corev3.Node) (*stream, error) {
	identity, err := c.server.options.Identify(c.ctx, node)
	if err != nil {
		if _, hasStatus := status.FromError(err); !hasStatus {
			err = status.Error(codes.Unauthenticated, err.Error())
		}
		return nil, err
	}
	select {
	case <-c.server.published:
	case <-c.ctx.Done():
		return nil, c.ctx.Err()
	}
	return c.server.join(identity, node)
}

// join adds a stream that is behind on everything it sees.
func (s *Server) join(identity Identity, node *corev3.Node) (*stream, error) {
	st := &stream{
		Identity:  identity,
		server:    s,
		nodeID:    clip(node.GetId(), maxNameLength),
		isEnvoy:   node.GetUserAgentName() == "envoy",
		connected: time.Now(),
		wake:      make(chan struct{}, 1),
	}
	var err error
	if st.scope, err = calls.Parse(metadata(node, MetadataCalls), identity.Caller.Namespace); err != nil {
		st.scopeError = clip(err.Error(), maxReasonLength)
		s.options.Log.Info("Sending a proxy every Service", "proxy", st.name(), "reason", st.scopeError)
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if s.lifetime.Err() != nil {
		return nil, errClosed
	}
	if err := s.streams.add(st); err != nil {
		return nil, err
	}
	for svc := range s.store.within(st.scope.Namespaces()) {
		if st.variantOf(svc) >= 0 {
			st.touch(svc, digest{}, svc.digestFor(identity.Caller))
		}
	}
	// There is nothing to review before the proxy has said what it holds.
	clear(st.unreviewed)
	return st, nil
}

func (s *Server) leave(st *stream) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.streams.remove(st)
	st.leaveWave()
	// Its sender may still run, and the numbers that it holds are about to mean other things.
	st.feeds, st.unreviewed, st.lingering = [xds.KindCount]feed{}, nil, nil
	signal(s.changed)
}

// send ends the turn, if it is in one, once its responses have been written.
func (c *session) send(st *stream, endTurn func()) {
	responses := st.plan()
	switch last := len(responses) - 1; {
	case endTurn == nil:
	case last < 0:
		endTurn()
	default:
		responses[last] = responses[last].withReceipt(endTurn)
	}
	for _, r := range responses {
		if err := c.conn.SendMsg(r); err != nil {
			c.end(err)
			return
		}
	}
}

// supervise starts senders until the session has ended, and ends it when it is overdue.
func (c *session) supervise(st *stream) {
	options := c.server.options
	if !st.Expires.IsZero() {
		defer time.AfterFunc(time.Until(st.Expires), func() { c.end(errExpired) }).Stop()
	}
	deadlines := time.NewTicker(options.ReplyTimeout / 2)
	defer deadlines.Stop()
	ageing := time.NewTicker(options.ClusterGrace / ticksOfGrace)
	defer ageing.Stop()
	// The stream waits for work, then perhaps for its two turns, then for its sender. The other channels are nil.
	wake, sent := st.wake, make(chan struct{}, 1)
	var namespaceTurn, turn turns
	var sendingSince time.Time
	startSender := func(endTurn func()) {
		wake, turn, sendingSince = nil, nil, time.Now()
		go func() {
			c.send(st, endTurn)
			signal(sent)
		}()
	}
	for {
		select {
		case <-c.ctx.Done():
			if turn != nil {
				<-st.namespaceTurns
			}
			return
		case <-wake:
			if !c.slow.Load() && st.isFarBehind() {
				wake, namespaceTurn = nil, st.namespaceTurns
			} else {
				startSender(nil)
			}
		case namespaceTurn <- struct{}{}:
			namespaceTurn, turn = nil, c.server.turns
		case turn <- struct{}{}:
			startSender(st.beginTurn(func() { c.slow.Store(true) }))
		case <-sent:
			wake, sendingSince = st.wake, time.Time{}
		case <-ageing.C:
			st.ageClusters()
		case now := <-deadlines.C:
			limit := now.Add(-options.ReplyTimeout)
			if !sendingSince.IsZero() && sendingSince.Before(limit) || st.unansweredSince(limit) {
				options.Log.Info("Ending a proxy's stream", "proxy", st.name(), "reason", errSilent.Error())
				c.end(errSilent)
			}
		}
	}
}

func (st *stream) unansweredSince(limit time.Time) bool {
	st.lock()
	defer st.unlock()
	for kind := range st.feeds {
		if f := &st.feeds[kind]; f.nonce != "" && f.sent.Before(limit) {
			return true
		}
	}
	return false
}
