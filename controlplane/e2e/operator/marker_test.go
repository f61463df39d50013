package operator_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/e2e/naive"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/e2e/rig"
)

func readOnly(t *testing.T) rig.Host {
	h := rig.InstallIn(t, rig.Disk(t)).GrantAll()
	remount(t, h, "ro")
	return h
}

func TestOnAReadOnlyFilesystemEveryReaderSeesTheStop(t *testing.T) {
	h, bystander := readOnly(t), rig.Granted(t)
	alias := rig.Place(t, rig.TempDir(t))
	require.NoError(t, os.Symlink(h.Root, alias.Root))
	h.Serve(alias.Socket())
	h.Ctl("grant", "save", "--why", "x").Exits(1, "read-only")
	h.Ctl("revoke", "save").Exits(1, "NOT REVOKED", "read-only", " stop")
	h.RequireOpen(rig.AllGates...)

	rig.Run(t, append([]string{"sh", "-c", `umask 777; exec "$@"`, "sh"}, alias.Command("controlctl", "stop", "dying disk")...)...).
		Exits(3, "STOPPED", "will not survive a reboot")
	h.Reader("check", "global").Exits(1, "emergency", "marker")
	alias.Reader().OK("EMERGENCY_EFFECTIVE=ON")
	rig.Run(t, h.Command("control-gate", "check", "global", "--socket", alias.Socket())...).Exits(1, "emergency")
	require.True(t, naive.Stopped(h.Root))
	h.Ctl("status").OK("STOPPED", "will not survive a reboot", "Reason for emergency: dying disk")
	h.Ctl("resume", "--why", "x").Exits(1)
	h.RequireOpen()
	bystander.RequireOpen(rig.AllGates...)
}

func TestTheNextWriterPutsAMarkerOnDiskAndResumeRemovesIt(t *testing.T) {
	for _, writer := range [][]string{{"refresh"}, {"stop"}, {"revoke", "save"}, {"grant", "global", "--why", "x"}, {"resume", "--why", "x"}} {
		t.Run(writer[0], func(t *testing.T) {
			h := readOnly(t)
			h.Ctl("stop", "the disk is dying").Exits(3)
			remount(t, h, "rw")
			require.Equal(t, writer[0] == "grant", h.Ctl(writer...).Code != 0)
			require.Equal(t, writer[0] != "resume", h.State().Files[controlplane.EmergencyStop].Raw == controlplane.On)
			require.Equal(t, "OFF\n", rig.Read(t, h.Path("state/trading_execution")))

			h.Ctl("resume", "--why", "x").OK()
			require.False(t, h.State().Stopped())
			h.RequireOpen()
			require.Equal(t, 1, strings.Count(rig.Read(t, h.LogPath()), "the disk is dying"))
			h.Ctl("audit", "show", "--gate", "emergency").OK("the disk is dying")
			h.Ctl("doctor").OK()
		})
	}
}

func TestAMarkerThatSomeoneMayNotSeeOrMayRemoveIsNoStop(t *testing.T) {
	h := readOnly(t)
	rig.Run(t, rig.Inside(t, "mkdir -p /run/control-plane; mount -t tmpfs -o uid=4242 none /run/control-plane", h.Command("controlctl", "stop")...)...).
		Exits(1, "NOT STOPPED", "not root's alone")
}

func TestUnknownIsOff_AMarkerFolderThatCannotBeSearched(t *testing.T) {
	h := rig.Granted(t)
	reader := append([]string{"setpriv", "--bounding-set=-all"}, h.Command("control-reader", "check", "global")...)
	const hide = "mkdir -p /run/control-plane; mount -t tmpfs none /run/control-plane -o mode="
	rig.Run(t, rig.Inside(t, hide+"700", reader...)...).OK()
	rig.Run(t, rig.Inside(t, hide+"000", reader...)...).Exits(1, "cannot be searched")
}

func TestAFrozenFilesystemDoesNotHoldUpAStop(t *testing.T) {
	t.Parallel()
	h := rig.InstallIn(t, rig.Disk(t)).GrantAll()
	rig.Run(t, "fsfreeze", "--freeze", filepath.Dir(h.Root)).OK()
	thaw := func() { rig.Run(t, "fsfreeze", "--unfreeze", filepath.Dir(h.Root)) }
	defer thaw()
	rig.Start(t, h.Command("controlctl", "revoke", "save")...).Await("NOT REVOKED yet")
	h.RequireOpen(rig.AllGates...)
	stop := rig.Start(t, h.Command("controlctl", "stop")...)
	stop.Await("STOPPED by a marker")
	h.RequireOpen()
	thaw()
	require.Contains(t, []int{0, 3}, stop.Wait().Code)
	require.Equal(t, "ON\n", rig.Read(t, h.Path("state/emergency_stop")))
}

func TestAStopThatTheLogWillNotTakeKeepsItsReason(t *testing.T) {
	h := rig.InstallIn(t, rig.Disk(t)).GrantAll()
	rig.Run(t, "chattr", "+i", h.LogPath()).OK()
	h.Ctl("stop", "runaway orders").Exits(3)
	h.Ctl("status").OK("Reason for emergency: runaway orders")
	rig.Run(t, "chattr", "-i", h.LogPath()).OK()
	h.Ctl("refresh").OK()
	h.Ctl("resume", "--why", "x").OK()
	require.Equal(t, 1, strings.Count(rig.Read(t, h.LogPath()), "| alice | emergency_stop | OFF | ON | runaway orders |"))
}

func TestStatusNamesWhoStoppedAndNotWhoPutTheMarkerOnDisk(t *testing.T) {
	h := readOnly(t)
	h.Ctl("stop", "the disk is dying").Exits(3)
	remount(t, h, "rw")
	asBob := func(args ...string) {
		rig.Run(t, append([]string{"env", "SUDO_USER=bob"}, h.Command("controlctl", args...)...)...).OK()
	}
	asBob("refresh")
	require.Regexp(t, `emergency .*alice`, h.Ctl("status").OK("Reason for emergency: the disk is dying"))
	h.Ctl("resume", "--why", "x").OK()

	marker, err := controlplane.Reader{Root: h.Root}.MarkerPath()
	require.NoError(t, err)
	require.NoError(t, os.MkdirAll(marker, 0o755)) // as on a full /run, without a word of who stopped
	asBob("refresh")
	require.Regexp(t, `emergency .*bob`, h.Ctl("status").OK("put on disk"))
	h.Ctl("resume", "--why", "x").OK()
}
