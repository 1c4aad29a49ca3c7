package ads

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestAPauseEndsAnOpeningOnceOthersAreQuietToo(t *testing.T) {
	for othersFor, want := range map[time.Duration][]time.Duration{
		0:                {openingPause},
		4 * time.Second:  {4*time.Second + openingPause},
		12 * time.Second: {12*time.Second + openingPause},
		warmingTimeout:   nil,
	} {
		synctest.Test(t, func(t *testing.T) {
			var anyLast atomic.Pointer[time.Time]
			var over []time.Duration
			start := time.Now()
			newOpening(&anyLast, func() { over = append(over, time.Since(start)) }).noteRequest()
			for time.Since(start) < othersFor {
				time.Sleep(openingPause / 4)
				other := newOpening(&anyLast, func() {})
				other.noteRequest()
				other.stop()
			}
			synctest.Sleep(time.Minute)
			assert.Equal(t, want, over, "others went on for %s", othersFor)
		})
	}
}
