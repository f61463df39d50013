package controlplane_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/e2e/rig"
)

const otherBoot = rig.OtherBoot

func thisBoot(t testing.TB) string {
	id, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	require.NoError(t, err)
	return strings.TrimSpace(string(id))
}

// allOpen is a state in which every gate is granted, so that each denial has its control.
func allOpen(t testing.TB) controlplane.Reader {
	reader := controlplane.Reader{Root: filepath.Join(t.TempDir(), "root")}
	require.NoError(t, os.MkdirAll(filepath.Join(reader.Root, "state"), 0o700))
	for g := range controlplane.Positive.Gates {
		put(t, reader, g, "ON\nboot_id="+thisBoot(t)+"\n")
	}
	put(t, reader, controlplane.EmergencyStop, "OFF\n")
	require.True(t, reader.CheckSet(controlplane.Positive).Allow)
	return reader
}

func pathOf(reader controlplane.Reader, g controlplane.Gate) string {
	return filepath.Join(reader.Root, "state", g.File())
}

// put removes the file first, since ext4 flushes one that is truncated and written again.
func put(t testing.TB, reader controlplane.Reader, g controlplane.Gate, content string) {
	require.NoError(t, os.RemoveAll(pathOf(reader, g)))
	require.NoError(t, os.WriteFile(pathOf(reader, g), []byte(content), 0o600))
}
