package tenant

import (
	"fmt"
	"math"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"mamparo.dev/mamparo/test/harness"
)

// gauge is something that must not grow in a soak.
type gauge struct {
	name string
	read func() float64
	// slack is how far it may rise from the middle third of the soak to the last.
	slack  float64
	values []float64
}

type gauges []*gauge

const mib = 1 << 20

// gaugesOf also keeps each heap profile of the operator, where go test -artifacts says.
func gaugesOf(t *testing.T, operator *harness.Operator, profiles netip.AddrPort, app *harness.Sidecar) gauges {
	taken, dir := 0, t.ArtifactDir()
	heapProfile := func(query string) string {
		request, err := http.NewRequest(http.MethodGet, "http://"+profiles.String()+"/debug/pprof/heap?gc=1"+query, nil)
		require.NoError(t, err)
		profile, err := harness.Do(http.DefaultClient, request)
		require.NoError(t, err)
		return profile.Body
	}
	liveHeap := func() float64 {
		taken++
		require.NoError(t, os.WriteFile(filepath.Join(dir, fmt.Sprintf("heap-%03d.pprof", taken)), []byte(heapProfile("")), 0o600))
		// The text profile has the heap as its collection left it. A metric could be of a later one,
		// which counts the 1.5 MiB that it takes to write a profile.
		least := math.Inf(1)
		for range 3 { // What a sync.Pool holds outlives one collection.
			least = min(least, numberAfter(t, "# HeapAlloc =", heapProfile("&debug=1")))
		}
		return least / mib
	}
	return gauges{
		{name: "operator heap MiB", slack: 0.5, read: liveHeap},
		{name: "resident MiB", slack: 4, read: func() float64 { return procStatus(t, operator.PID(), "RssAnon") / 1024 }},
		{name: "goroutines", slack: 10, read: func() float64 { return operator.Metric("go_goroutines") }},
		{name: "files", slack: 4, read: func() float64 { return openFiles(t, operator.PID()) }},
		{name: "sidecar heap MiB", slack: 0.5, read: func() float64 { return float64(app.Stat(`^server\.memory_allocated$`)) / mib }},
		{name: "resident MiB", slack: 2, read: func() float64 { return procStatus(t, app.PID(), "RssAnon") / 1024 }},
		{name: "threads", read: func() float64 { return procStatus(t, app.PID(), "Threads") }},
		{name: "files", slack: 16, read: func() float64 { return openFiles(t, app.PID()) }},
		{name: "stats", slack: 100, read: func() float64 { return float64(len(app.Stats("."))) }},
	}
}

func procStatus(t *testing.T, pid int, field string) float64 {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	require.NoError(t, err)
	return numberAfter(t, field+":", string(status))
}

func numberAfter(t *testing.T, label, text string) float64 {
	value, err := strconv.ParseFloat(regexp.MustCompile(label + `\s*(\d+)`).FindStringSubmatch(text)[1], 64)
	require.NoError(t, err)
	return value
}

func openFiles(t *testing.T, pid int) float64 {
	files, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", pid))
	require.NoError(t, err)
	return float64(len(files))
}

// sample reads every gauge, and returns a line for the log.
func (all gauges) sample() string {
	var words []string
	for _, g := range all {
		g.values = append(g.values, g.read())
		words = append(words, fmt.Sprintf("%s %.4g", g.name, g.values[len(g.values)-1]))
	}
	return strings.Join(words, ", ")
}

func (all gauges) assertFlat(t *testing.T) {
	for _, g := range all {
		third := len(g.values) / 3
		middle, last := high(g.values[third:2*third]), high(g.values[2*third:])
		t.Logf("%s: %.4g in the middle third, %.4g in the last", g.name, middle, last)
		assert.LessOrEqual(t, last, middle+g.slack, g.name)
	}
}

// high is the third highest, which follows the peaks of a sawtooth and not a stray sample.
func high(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)-3] }
