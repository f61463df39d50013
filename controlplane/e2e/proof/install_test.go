package proof_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/e2e/rig"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/e2e/tracer"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/audit"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/layout"
)

// slim is the release with one small file of each kind, since more only repeat the same steps. It
// returns a way to run the installer, which stays open but no longer has to be hashed and copied.
func slim(t *testing.T, version string) (installer string) {
	release := rig.Unpack(t)
	program, err := os.Open(release.Path("bin/control-deploy"))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, program.Close()) })
	rig.Run(t, "sh", "-ec", `cd "$1"; rm -r share bin/*; echo same >bin/control-deploy; mkdir -p share/$2; echo $2 | tee share/$2/file bin/controlctl`, "sh", string(release), version).OK()
	release.Resum(t)
	return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), program.Fd())
}

func TestEveryStepOfTheInstaller(t *testing.T) {
	older, newer := slim(t, "older"), slim(t, "newer")
	for name, fault := range faults {
		for _, job := range []string{"install", "upgrade", "uninstall"} {
			t.Run(job+" "+name, func(t *testing.T) {
				folder := rig.Mount(t, "tmpfs", "mode=755")
				atEachStep(t, 3, func(t *testing.T, at int) bool {
					place, err := os.MkdirTemp(folder, "")
					require.NoError(t, err)
					h, i := rig.Place(t, place), fault(at)
					tryInstaller(h, job, older, newer, i)
					require.NoError(t, rig.RemoveAll(place))
					return i.hit != nil
				})
			})
		}
	}
}

func tryInstaller(h rig.Host, job, older, newer string, i *interrupt) {
	t, root := h.T, layout.Root(h.Root)
	deploy := func(installer, command string) []string {
		return []string{installer, command, "--root", h.Root}
	}
	var state map[string]string
	var log string
	if job != "install" {
		rig.Run(t, deploy(older, "install")...).OK()
		h.Type("emergency_stop", "OFF")
		h.Type("global_autonomy", rig.Grant(t))
		rig.Write(t, h.Path("etc/agents/mine.toml"), "mine")
		state, log = h.Tree("state"), rig.Read(t, h.LogPath())
	}
	command, before := deploy(newer, strings.Replace(job, "upgrade", "install", 1)), h.State()
	result := tracer.Run(t, command, scopeOf(h), i.decide)
	about := fmt.Sprint(i.hit, "\n", result.Out, result.Err)
	require.Zero(t, lifted(h.State())&^lifted(before), about)
	if job == "upgrade" {
		require.Equal(t, state, h.Tree("state"), about)
	}

	rerun := rig.Run(t, command...)
	require.Zero(t, rerun.Code, "the rerun after %s%s", about, rerun.Err)
	if job == "uninstall" {
		require.NoDirExists(t, h.Root, about)
		kept, _ := filepath.Glob(h.Root + "-files-*/etc/agents/mine.toml")
		require.Len(t, kept, 1, about)
		saved, _ := filepath.Glob(h.Root + "-audit-*")
		require.True(t, slices.ContainsFunc(saved, func(path string) bool { return strings.HasPrefix(rig.Read(t, path), log) }), about)
		return
	}
	verified := rig.Run(t, deploy(newer, "verify")...)
	require.Zero(t, verified.Code, "%s%s", about, verified.Out)
	require.NoDirExists(t, h.Path("share/older"), about)
	require.Equal(t, lifted(before), lifted(h.State()), about)
	report, err := audit.Verify(root)
	require.NoError(t, err)
	require.Empty(t, report.Damage, about)
	require.Contains(t, strings.TrimPrefix(rig.Read(t, h.LogPath()), log), "| install |", about)
}
