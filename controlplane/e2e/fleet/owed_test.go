package fleet_test

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/e2e/rig"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/layout"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/owed"
)

const leftNote = owed.Folder + "/trader@api@broker@1"

func TestAStopTellsOfAnOnCloseThatThisHostOwes(t *testing.T) {
	t.Parallel()
	h := rig.Granted(t)
	stop := func() string {
		return rig.Run(t, h.Command("control-fleet", "stop")...).Exits(1, "This host is stopped")
	}
	require.NotContains(t, stop(), "on_close")
	rig.Write(t, h.Path(leftNote), `{"due":true}`)
	require.Contains(t, stop(), "Orders may be open: on_close of broker is owed")
}

func TestStopAndStatusTellOfAnOnCloseThatAnotherHostOwes(t *testing.T) {
	l := newLab(t)
	l.join("alpha", longSilence)
	h := l.join("beta", longSilence)
	rig.Write(t, h.Path(leftNote), `{"open":{"needs":["trading"],"boot_id":"`+h.State().BootID.String()+`","closings":4}}`)
	require.NotContains(t, l.fleet("status").OK(), "Orders")

	const warning = "Orders may be open on beta: on_close of broker (profile trader) is owed\n"
	require.NotContains(t, l.fleet("stop").OK("2 of 2", warning), "on alpha")
	l.fleet("clear", "--why", "test").OK()
	l.fleet("status").OK("No fleet stop", warning)
	require.NoError(t, os.Remove(h.Path(leftNote)))
	rig.Until(t, "the warning to go", func() bool { return !strings.Contains(l.fleet("status").OK(), "Orders") })

	require.NoError(t, os.Remove(h.Path(owed.Folder)))
	h.Type(".owed", "no folder")
	l.fleet("stop").OK("Orders may be open on beta: cannot tell")
}

func TestAStopWaitsForTheOutcomeOfAnOnCloseThatIsBeingSent(t *testing.T) {
	l := newLab(t)
	h := l.join("alpha", longSilence)
	note, _, err := owed.Open(layout.Root(h.Root), "trader", "api", "broker") // as a living run holds it
	require.NoError(t, err)
	require.NoError(t, note.Write(owed.Note{Due: true}))
	stop := rig.Start(t, l.fleetCommand("stop")...)
	sending := regexp.MustCompile(`alpha +confirmed.*\n.*on_close of broker \(profile trader\) is being sent`)
	rig.Until(t, "the confirmation", func() bool { return sending.MatchString(l.fleet("status").OK()) })
	require.NoError(t, note.Write(owed.Note{Failure: "503 \x1b[2J"}))
	stop.Wait().OK("1 of 1", `on_close of broker (profile trader) failed: 503 \x1b[2J`)
}
