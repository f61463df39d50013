package operator_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/e2e/rig"
)

// hardship is a condition that must not keep a gate from closing, nor let one open unrecorded.
type hardship struct {
	disk    func(t testing.TB) string
	inflict func(t *testing.T, h rig.Host)
	code    int // of a closing
}

func smallTmpfs(t testing.TB) string { return rig.Mount(t, "tmpfs", "mode=755,size=80m,nr_inodes=300") }

func fill(t *testing.T, h rig.Host) {
	// One write is not enough: ext4 frees what it had set aside, and packs small files tighter.
	for n, full := 0, 0; full < 3; n++ {
		size := 4096
		if n == 0 {
			size = 96 << 20
		}
		if err := os.WriteFile(fmt.Sprint(h.Root, ".fill", n), make([]byte, size), 0o600); err != nil {
			require.ErrorIs(t, err, unix.ENOSPC)
			full++
			rig.Run(t, "sync", "-f", h.Root).OK()
		}
	}
}

// padLog ends the log at the end of a block, so that the next record needs a new one.
func padLog(t *testing.T, h rig.Host) {
	rig.Feed(t, strings.Repeat("#", 4095-len(rig.Read(t, h.LogPath()))%4096)+"\n", "tee", "-a", h.LogPath()).OK()
}

func holdLock(t *testing.T, h rig.Host) {
	holder := rig.Start(t, "flock", "--no-fork", h.Path("state"), "sh", "-c", "echo held; kill -STOP $$")
	holder.Await("held")
}

func remount(t *testing.T, h rig.Host, how string) {
	rig.Run(t, "mount", "-o", "remount,"+how, filepath.Dir(h.Root)).OK()
}

var hardships = map[string]hardship{
	"frozen writer": {rig.TempDir, holdLock, 3},
	"full ext4":     {rig.Disk, func(t *testing.T, h rig.Host) { padLog(t, h); fill(t, h) }, -1},
	"full tmpfs":    {smallTmpfs, func(t *testing.T, h rig.Host) { padLog(t, h); fill(t, h) }, -1},
	"immutable log": {rig.Disk, func(t *testing.T, h rig.Host) { rig.Run(t, "chattr", "+i", h.LogPath()).OK() }, 3},
	"log is /dev/null": {smallTmpfs, func(t *testing.T, h rig.Host) {
		rig.Run(t, "mount", "--bind", "/dev/null", h.LogPath()).OK()
	}, 3},
	"read-only audit folder": {smallTmpfs, func(t *testing.T, h rig.Host) {
		rig.Run(t, "mount", "--bind", "-o", "ro", h.Path("audit"), h.Path("audit")).OK()
	}, 3},
}

func TestNothingBlocksAClosingAndNothingOpensWithoutARecord(t *testing.T) {
	t.Parallel()
	for name, c := range hardships {
		for _, closing := range [][]string{{"stop"}, {"revoke", "global"}} {
			t.Run(name+"/"+closing[0], func(t *testing.T) {
				t.Parallel()
				h := rig.InstallIn(t, c.disk(t)).GrantAll()
				h.Ctl("revoke", "trading").OK()
				require.Contains(t, rig.Read(t, h.Path("status/latest.txt")), "SAVE_EFFECTIVE=ON")
				c.inflict(t, h)

				before := h.Tree("state")
				h.Ctl("grant", "trading", "--why", "x").Exits(1, "NOT GRANTED")
				require.Equal(t, before, h.Tree("state"))

				// On a full disk a closing frees the blocks of its files, which may make room for its record.
				result := h.Ctl(closing...)
				if c.code >= 0 || result.Code != 0 {
					result.Exits(3, "closed, but not fully recorded")
				}
				require.Equal(t, closing[0] == "stop", h.State().Stopped())
				require.NotContains(t, h.State().Open().String(), "global")
				require.NotEqual(t, controlplane.On, h.State().Files[controlplane.Save].Raw)
				projection, _ := os.ReadFile(h.Path("status/latest.txt"))
				require.NotContains(t, string(projection), "SAVE_EFFECTIVE=ON")
			})
		}
	}
}

func TestAClosingDoesNotWaitForTheLockAndLeavesTheHeadAlone(t *testing.T) {
	t.Parallel()
	h := rig.Granted(t)
	holdLock(t, h)
	head := h.Ctl("audit", "head").OK()
	h.Ctl("stop", "now").Exits(3, "STOPPED", "lock")
	require.Equal(t, head, h.Ctl("audit", "head").OK())
	require.NotContains(t, h.Ctl("audit", "verify").OK(), "unsealed")
	h.Ctl("status").OK("Reason for emergency: now")
	h.Ctl("doctor").Exits(1, h.Log()[0][1]+"'s closing of emergency_stop is only in a note")
	h.Ctl("resume", "--why", "x").Exits(1, "lock")
}

func TestAClosingNeedsNoOutput(t *testing.T) {
	unread, brokenPipe, err := os.Pipe()
	require.NoError(t, err)
	require.NoError(t, unread.Close())
	for _, closing := range [][]string{{"stop"}, {"revoke", "--all"}} {
		for _, redirection := range []string{">&- 2>&-", ">/dev/full 2>&1", "2>&1"} {
			h := rig.Granted(t)
			command := exec.Command("sh", append([]string{"-c", `exec "$@" ` + redirection, "sh"}, h.Command("controlctl", closing...)...)...)
			command.Stdout = brokenPipe
			rig.StartCommand(t, command).Wait().OK()
			h.RequireOpen()
			require.Equal(t, "OFF", h.Log()[len(h.Log())-1][4])
		}
	}
}

func TestAFileThatCannotBeReplacedIsEmptied(t *testing.T) {
	h := rig.InstallIn(t, smallTmpfs(t)).GrantAll()
	rig.Run(t, "mount", "--bind", h.Path("state/save_execution"), h.Path("state/save_execution")).OK()
	h.Ctl("revoke", "save").OK()
	h.RequireOpen("global", "mutations", "delete", "trading")
}

func TestWithoutSudoNothingIsPassedOffAsClosed(t *testing.T) {
	h := rig.Granted(t)
	before := h.Tree(".")
	as := func(args ...string) rig.Result {
		return rig.Run(t, rig.As(t, rig.Agent, h.Command("controlctl", args...)...)...)
	}
	as("stop").Exits(1, "NOT STOPPED", "sudo")
	as("revoke", "--all").Exits(1, "NOT REVOKED", "sudo")
	for _, args := range [][]string{
		{"status"}, {"status", "--json"}, {"status", "--prometheus"}, {"doctor"}, {"refresh"}, {"audit", "show"}, {"audit", "verify"},
		{"resume", "--why", "x"}, {"grant", "save", "--why", "x"},
	} {
		require.Empty(t, as(args...).Exits(1, "sudo"))
	}
	require.Equal(t, before, h.Tree("."))
	h.RequireOpen(rig.AllGates...)
}

func TestAFailedRenewalLiftsNoLimit(t *testing.T) {
	h := rig.InstallIn(t, rig.Disk(t)).GrantAll()
	h.Ctl("grant", "global", "--for", "1h", "--why", "x").OK()
	rig.Run(t, "chattr", "+i", h.Path("state/productive_mutations")).OK()
	h.Ctl("grant", "global", "mutations", "--until-reboot", "--why", "x").Exits(1, "has closed global")
	h.RequireOpen("mutations")
}

func TestWhoeverOwnsTheFoldersCannotBlockAStop(t *testing.T) {
	rig.NeedRoot(t)
	h := rig.Granted(t)
	rig.Run(t, "sh", "-ec", `cd "$1"; chown -R 4242 state; chown 4242 .; chmod 500 state`, "sh", h.Root).OK()
	check := rig.As(t, rig.Agent, h.Command("control-reader", "check", "save")...)
	rig.Run(t, check...).OK()
	require.Contains(t, h.Ctl("stop").Out, "STOPPED")
	rig.Run(t, check...).Exits(1, "emergency")
}
