package operator_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/e2e/naive"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/e2e/rig"
)

func story(t *testing.T, h rig.Host, file string) string {
	told, err := naive.Story(rig.Read(t, h.LogPath()), file)
	require.NoError(t, err)
	return strings.Join(told, ", ")
}

// later runs controlctl as if the host had been up for that much longer.
func later(h rig.Host, by time.Duration, args ...string) rig.Result {
	rig.NeedRoot(h.T)
	return rig.Run(h.T, append([]string{"unshare", "--time", "--boottime", fmt.Sprint(by.Seconds())}, h.Command("controlctl", args...)...)...)
}

func TestAnExpiryHasARecordWithItsTime(t *testing.T) {
	t.Parallel()
	h := rig.Granted(t)
	h.Ctl("grant", "global", "--for", "3s", "--why", "x").OK()
	var shown struct {
		Gates map[string]struct {
			EndedAt time.Time `json:"ended_at"`
		}
	}
	ends := time.Now().Add(time.Duration(h.State().EndsMS(controlplane.Global))*time.Millisecond - controlplane.Uptime())
	time.Sleep(time.Until(ends) + 3*time.Second) // so that the time of the record cannot pass for that of the expiry
	require.Regexp(t, `trading +closed +its grant has expired +ended \d\d:\d\d +system`, h.Ctl("status").OK())
	require.NoError(t, json.Unmarshal([]byte(h.Ctl("status", "--json").OK()), &shown))
	require.WithinDuration(t, ends, shown.Gates["global_autonomy"].EndedAt, 2*time.Second)

	h.Ctl("grant", "global", "--why", "x").OK("opened")
	who := h.Log()[0][1] // only root's SUDO_USER is believed
	expired := who + " OFF>ON, " + who + " ON>ON, system ON>OFF (expired)"
	require.Equal(t, expired+", "+who+" OFF>ON", story(t, h, "global_autonomy"))
	require.Equal(t, expired, story(t, h, "trading_execution"))
	for _, record := range h.Log() {
		if when, _ := time.Parse(time.RFC3339, record[0]); record[1] == "system" {
			require.WithinDuration(t, ends, when, 2*time.Second)
		}
	}
}

func TestExpiriesThatAreLoggedTogetherStandInTheOrderOfTheirTimes(t *testing.T) {
	t.Parallel()
	for _, writer := range []string{"refresh", "stop"} {
		h := rig.Install(t)
		for file, hours := range map[string]int{"global_autonomy": 3, "save_execution": 1, "trading_execution": 2} {
			h.Type(file, "ON\nboot_id="+rig.OtherBoot)
			grant := fmt.Sprintf("2020-01-01T00:00:00Z | bob | %s | OFF | ON (for %dh) | x | %s\n", file, hours, rig.OtherBoot)
			rig.Feed(t, grant, "tee", "-a", h.LogPath()).OK()
		}
		h.Ctl(writer).OK()
		require.Regexp(t, `save OFF \(expired.*\n.*trading OFF \(expired.*\n.*global OFF \(expired`, h.Ctl("activity").OK())
	}
}

func TestAGrantByHandThatNoCommandSawOpenIsToldOnce(t *testing.T) {
	h := rig.Install(t)
	h.Ctl("resume", "--why", "x").OK()
	h.Type("global_autonomy", fmt.Sprint(rig.Grant(t), "expires_uptime_ms=", (controlplane.Uptime()+time.Hour).Milliseconds()))
	for range 2 {
		later(h, 2*time.Hour, "refresh").OK()
		require.Equal(t, "unknown OFF>ON, system ON>OFF (expired)", story(t, h, "global_autonomy"))
	}
}

func TestARebootEndsEachGrantInTheLogToo(t *testing.T) {
	h := rig.Granted(t)
	for range 2 {
		rig.Run(t, rig.WithBootID(t, rig.OtherBoot, h.Command("controlctl", "revoke", "--all")...)...).OK()
		require.Equal(t, "alice OFF>ON, system ON>OFF (reboot)", story(t, h, "trading_execution"))
	}
}

func TestAShorterGrantNamesTheAgentsThatEndWithIt(t *testing.T) {
	h := rig.Granted(t)
	rig.Start(t, rig.Inside(t, ":", h.Command("control-gate", "run", "--user", rig.Agent, "--", "sh", "-c", "echo started; sleep 600")...)...).Await("started")
	require.NotContains(t, h.Ctl("grant", "trading", "--for", "3h", "--why", "x").OK("shortened trading"), "agent")
	h.Ctl("grant", "global", "--for", "2h", "--why", "x").OK("shortened global", "shortened save", "the agent "+rig.Agent+" will end with global")
}

func TestTheNextWriterRecordsAClosingThatTheLogWouldNotTake(t *testing.T) {
	for name, c := range map[string]struct{ block, unblock func(*testing.T, rig.Host) }{
		"immutable log": {
			func(t *testing.T, h rig.Host) { rig.Run(t, "chattr", "+i", h.LogPath()).OK() },
			func(t *testing.T, h rig.Host) { rig.Run(t, "chattr", "-i", h.LogPath()).OK() },
		},
		"no room for a note either": {
			func(t *testing.T, h rig.Host) { rig.Run(t, "chattr", "+i", h.LogPath(), h.Path("state")).OK() },
			func(t *testing.T, h rig.Host) { rig.Run(t, "chattr", "-i", h.LogPath(), h.Path("state")).OK() },
		},
	} {
		t.Run(name, func(t *testing.T) {
			h := rig.InstallIn(t, smallTmpfs(t)).GrantAll()
			h.Ctl("revoke", "save").OK()
			h.Type("save_execution", rig.Grant(t))
			c.block(t, h)
			h.Ctl("revoke", "save", "--why", "wrong files").Exits(3, "closed   save")
			c.unblock(t, h)
			for range 2 {
				rig.Run(t, append([]string{"env", "SUDO_USER=bob"}, h.Command("controlctl", "refresh")...)...).OK()
				require.Regexp(t, "^alice OFF>ON, alice ON>OFF, unknown OFF>ON, alice ON>(OFF|UNKNOWN)$", story(t, h, "save_execution"))
				require.Equal(t, "wrong files", lastReason(t, h))
			}
		})
	}
}

func TestANoteCountsOnlyIfItIsRoots(t *testing.T) {
	rig.NeedRoot(t)
	h := rig.Install(t)
	note := h.Path("state/.closed-0000000000000000001-X")
	rig.Write(t, note, "2027-01-02T03:04:05Z | bob | emergency_stop | ON | ON | a second reason | "+rig.OtherBoot+"\n")
	for _, uid := range []int{4242, 0} {
		require.NoError(t, os.Chown(note, uid, uid))
		h.Ctl("refresh").OK()
		require.Equal(t, uid == 0, lastReason(t, h) == "a second reason")
	}
}

func TestAStateFolderThatNeverAnswersDoesNotHoldUpAStop(t *testing.T) {
	t.Parallel()
	rig.NeedRoot(t)
	h := rig.Granted(t)
	device, err := unix.Open("/dev/fuse", unix.O_RDWR|unix.O_CLOEXEC, 0)
	require.NoError(t, err)
	release := sync.OnceFunc(func() {
		require.NoError(t, errors.Join(unix.Close(device), unix.Unmount(h.Path("state"), unix.MNT_DETACH)))
	})
	require.NoError(t, unix.Mount("silent", h.Path("state"), "fuse", 0, fmt.Sprintf("fd=%d,rootmode=40700,user_id=0,group_id=0", device)))
	defer release()
	stop, revoke := rig.Start(t, h.Command("controlctl", "stop", "it hangs")...), rig.Start(t, h.Command("controlctl", "revoke", "save")...)
	stop.Await("STOPPED by a marker")
	revoke.Await("NOT REVOKED yet")
	stop.Signal(unix.SIGKILL)
	revoke.Signal(unix.SIGKILL)
	stop.Wait()
	revoke.Wait()
	release()
	h.RequireOpen()
	h.Ctl("refresh").OK()
	require.Contains(t, rig.Read(t, h.LogPath()), "| alice | stop_marker | - | ON | it hangs |")
	require.Equal(t, "ON\n", rig.Read(t, h.Path("state/emergency_stop")))
}
