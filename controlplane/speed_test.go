//go:build !race

// The race detector allocates by itself.

package controlplane_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/e2e/naive"
)

func TestAnAllowDoesNotAllocate(t *testing.T) {
	reader := allOpen(t)
	put(t, reader, controlplane.Save, "ON\nboot_id="+thisBoot(t)+"\nexpires_uptime_ms=999999999999999999\n")
	allowed := true
	require.Zero(t, testing.AllocsPerRun(100, func() { allowed = allowed && reader.Check(controlplane.Save, controlplane.Trading).Allow }))
	require.True(t, allowed)
}

func BenchmarkCheck(b *testing.B) {
	reader := allOpen(b)
	for name, check := range map[string]func() bool{
		"library":  func() bool { return reader.Check(controlplane.Save).Allow },
		"ReadFile": func() bool { return naive.Open(reader.Root, "save_execution") },
	} {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				if !check() {
					b.Fatal("denied")
				}
			}
		})
	}
}
