package ads

import (
	"math"
	"sync/atomic"
	"time"
)

// A stream's opening is when Envoy asks for each kind at once. Only a pause shows that it is over.
// When thousands reconnect, each stream pauses for seconds between requests that were sent together,
// so a pause counts only once the others are quiet too.
const (
	openingPause = time.Second
	// warmingTimeout is how long Envoy waits for a cluster's endpoints before it takes those that it has.
	warmingTimeout = 15 * time.Second
)

// opening calls a function when a stream's opening is over, if that shows while Envoy may still be waiting.
type opening struct {
	timer *time.Timer
	// last is when this stream last made an opening request, and anyLast when any of the server's did.
	last    atomic.Pointer[time.Time]
	anyLast *atomic.Pointer[time.Time]
}

func newOpening(anyLast *atomic.Pointer[time.Time], over func()) *opening {
	o := &opening{anyLast: anyLast}
	o.timer = time.AfterFunc(math.MaxInt64, func() {
		switch rest := openingPause - time.Since(*anyLast.Load()); {
		case time.Since(*o.last.Load()) >= warmingTimeout:
		case rest > 0:
			o.timer.Reset(rest)
		default:
			over()
		}
	})
	return o
}

func (o *opening) noteRequest() {
	now := time.Now()
	o.last.Store(&now)
	o.anyLast.Store(&now)
	o.timer.Reset(openingPause)
}

func (o *opening) stop() { o.timer.Stop() }
