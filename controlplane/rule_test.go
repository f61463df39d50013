package controlplane_test

import (
	"os"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/e2e/naive"
)

func TestEveryCombinationAgreesWithTheNaiveModel(t *testing.T) {
	reader := allOpen(t)
	// Good, off, stale and broken; the fifth kind is missing.
	positive := []string{"ON\nboot_id=" + thisBoot(t) + "\n", "OFF\n", "ON\nboot_id=" + otherBoot + "\n", "ON\n"}
	emergency := []string{"OFF\n", "ON\n", "OFF\nboot_id=" + otherBoot + "\n", "OF"}
	combinations, allows := 0, 0
	var vary func(g controlplane.Gate)
	vary = func(g controlplane.Gate) {
		if g > controlplane.EmergencyStop {
			combinations++
			state := reader.State()
			require.Equal(t, naive.Stopped(reader.Root), state.Stopped())
			for g := range controlplane.Positive.Gates {
				want := naive.Open(reader.Root, g.File())
				require.Equal(t, want, reader.Check(g).Allow, "%s in %+v", g, state)
				require.Equal(t, want, state.Open().Has(g))
				if want {
					allows++
				}
			}
			return
		}
		contents := positive
		if g == controlplane.EmergencyStop {
			contents = emergency
		}
		for _, content := range contents {
			put(t, reader, g, content)
			vary(g + 1)
		}
		require.NoError(t, os.Remove(pathOf(reader, g)))
		vary(g + 1)
	}
	vary(controlplane.Global)
	require.Equal(t, 15625, combinations)
	require.Equal(t, 2*625+3*25, allows, "two gates need one good file, and three need three")
}

func TestTheFirstCauseThatAppliesCounts(t *testing.T) {
	reader := allOpen(t)
	save := func() controlplane.Cause { return reader.Check(controlplane.Save).Cause }
	require.Equal(t, controlplane.CauseGranted, save())
	put(t, reader, controlplane.Mutations, "OFF")
	require.Equal(t, controlplane.CauseParentOff, save())
	require.Equal(t, "it needs mutations", reader.Check(controlplane.Save).Detail)
	put(t, reader, controlplane.Save, "ON\nexpires_uptime_ms=0\nboot_id="+thisBoot(t))
	require.Equal(t, controlplane.CauseExpired, save())
	put(t, reader, controlplane.Save, "ON\nexpires_uptime_ms=0\nboot_id="+otherBoot)
	require.Equal(t, controlplane.CauseOtherBoot, save())
	state := reader.State()
	state.BootID = controlplane.BootID{}
	require.Equal(t, controlplane.CauseNoBootID, state.Cause(controlplane.Save))
	require.Equal(t, controlplane.CauseOff, state.Cause(controlplane.Mutations))
	put(t, reader, controlplane.Save, "?")
	require.Equal(t, controlplane.CauseMalformed, save())
	put(t, reader, controlplane.EmergencyStop, "ON")
	require.Equal(t, controlplane.CauseEmergency, save())
}

func TestAGrantEndsAtItsExpiryAndNotAfter(t *testing.T) {
	reader := allOpen(t)
	ends := controlplane.Uptime().Milliseconds() + 3_600_000
	put(t, reader, controlplane.Global, "ON\nboot_id="+thisBoot(t)+"\nexpires_uptime_ms="+strconv.FormatInt(ends, 10))
	state := reader.State()
	require.Equal(t, ends, state.EndsMS(controlplane.Save))
	state.UptimeMS = ends - 1
	require.Equal(t, controlplane.Positive, state.Open())
	state.UptimeMS = ends
	require.Equal(t, controlplane.SetOf(controlplane.Mutations), state.Open())
}

func TestZeroValuesAndNonGatesDeny(t *testing.T) {
	reader := allOpen(t)
	t.Chdir(reader.Root)
	require.False(t, controlplane.Reader{}.Check(controlplane.Global).Allow, "no root is not the current folder")
	require.False(t, controlplane.Reader{Root: reader.Root + "\x00/elsewhere"}.Check(controlplane.Global).Allow)
	require.False(t, controlplane.Decision{}.Allow)
	require.True(t, new(controlplane.State).Stopped())
	require.Zero(t, new(controlplane.State).Open())
	require.False(t, reader.Check().Allow)
	for _, g := range []controlplane.Gate{0, controlplane.EmergencyStop, 7, 8, 9, 255} {
		require.Equal(t, controlplane.CauseUnknownGate, reader.Check(controlplane.Global, g).Cause, int(g))
		require.False(t, reader.Check(controlplane.Global, g).Allow)
	}
	state := reader.State()
	state.BootID, state.Files[controlplane.Global].BootID = controlplane.BootID{}, controlplane.BootID{}
	require.Zero(t, state.Open(), "two unknown boot ids are not the same boot")
}

func TestEveryNamedGateMustBeOpen(t *testing.T) {
	reader := allOpen(t)
	put(t, reader, controlplane.Trading, "OFF")
	require.True(t, reader.Check(controlplane.Save, controlplane.Delete).Allow)
	require.Equal(t, controlplane.Decision{Gate: controlplane.Trading, Cause: controlplane.CauseOff, Detail: "not granted"},
		reader.Check(controlplane.Save, controlplane.Trading))
}
