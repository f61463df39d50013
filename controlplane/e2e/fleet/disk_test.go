package fleet_test

import (
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/e2e/rig"
)

// blur makes the host read as stopped, although its grants are still there. The result undoes that.
func (h *host) blur() (undo func()) {
	require.NoError(h.T, os.Chmod(h.Path("state/emergency_stop"), 0o666))
	require.True(h.T, h.State().Stopped())
	return func() { require.NoError(h.T, os.Chmod(h.Path("state/emergency_stop"), 0o600)) }
}

func TestAHostWhoseStopHasFailedDoesNotConfirm(t *testing.T) {
	l := newLab(t)
	h := l.join("alpha", longSilence)
	h.unfollow()
	h.blur()
	h.follower = rig.Start(t, rig.Inside(t, "mount -o bind,ro "+h.Path("state")+" "+h.Path("state")+"; mount -o remount,bind,ro /run", h.fleetCommand("follow")...)...)
	l.etcdctl("root", "put", stopKey, "stop").OK()
	h.follower.Await("NOT STOPPED")
	rig.Until(t, "its report", func() bool {
		return regexp.MustCompile(`"obeyed":[1-9]`).MatchString(l.etcdctl("root", "get", "/control-plane/hosts/alpha").OK())
	})
	l.fleet("status").OK("UNCONFIRMED")

	h.unfollow()
	h.follow()
	rig.Until(t, "the confirmation", func() bool { return strings.Contains(l.fleet("status").OK(), " confirmed") })
}

func TestExpireStopsAHostThatOnlyReadsAsStopped(t *testing.T) {
	h := newOfflineLab(t).newHost("alpha", longSilence)
	h.blur()()
	h.RequireOpen(rig.AllGates...)
	undo := h.blur()
	h.fleet("expire").OK()
	undo()
	h.RequireOpen()
}

func TestAClearingIsNotedOnceTheDiskTakesItAgain(t *testing.T) {
	l := newLab(t)
	h := l.join("alpha", longSilence)
	l.fleet("stop").OK()
	rig.Run(t, "mount", "-o", "bind,ro", h.Path("state"), h.Path("state")).OK()
	l.fleet("clear", "--why", "test").OK()
	h.follower.Await("the note cannot be written")
	rig.Until(t, "the follower to have nothing new to write", func() bool {
		revision := regexp.MustCompile(`"ModRevision" : (\d+)`).FindStringSubmatch(l.etcdctl("root", "get", stopKey, "-w", "fields").OK())
		return strings.Contains(l.etcdctl("root", "get", "/control-plane/hosts/alpha").OK(), `"obeyed":`+revision[1])
	})
	time.Sleep(time.Second) // so that it has failed to write the last of it too
	rig.Run(t, "umount", "--lazy", h.Path("state")).OK()
	h.awaitNoStop()
	h.GrantAll()
}
