package controller

import (
	"runtime"
	"strings"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"mamparo.dev/mamparo/api/v1alpha1"
	"mamparo.dev/mamparo/internal/catalog"
)

func cached[T any](t *testing.T, object *T) *T {
	trimmed, err := trim(object)
	require.NoError(t, err)
	return trimmed.(*T)
}

func TestTheCacheKeepsACABundleOnce(t *testing.T) {
	const tooLarge = catalog.MaxCABytes + 1
	for _, sizes := range [][2]int{{1000, 1000}, {tooLarge, 1 << 20}} {
		var configMaps [2]*corev1.ConfigMap
		for i, size := range sizes {
			configMaps[i] = cached(t, &corev1.ConfigMap{Data: map[string]string{v1alpha1.CAKey: strings.Repeat("a", size)}})
			runtime.GC()
		}
		first, second := configMaps[0].Data[v1alpha1.CAKey], configMaps[1].Data[v1alpha1.CAKey]
		assert.Len(t, second, sizes[0])
		assert.Same(t, unsafe.StringData(first), unsafe.StringData(second))
	}
}

func TestTheCacheKeepsOnlyTheAnnotationsThatAreRead(t *testing.T) {
	service := cached(t, &corev1.Service{Annotations: map[string]string{corev1.AnnotationTopologyMode: "Auto", "notes": "long"}})
	assert.Equal(t, map[string]string{corev1.AnnotationTopologyMode: "Auto"}, service.Annotations)
}
