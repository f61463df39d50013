package fleet_test

import (
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/e2e/rig"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/fleetnote"
)

func TestAStopReachesEveryHostAndEachNeedsItsOwnResume(t *testing.T) {
	l := newLab(t)
	l.fleet("status").OK("No fleet stop", "No host")
	hosts := []*host{l.join("alpha", longSilence), l.join("beta", longSilence), l.join("gamma", longSilence)}
	agent := rig.Start(t, hosts[1].agentCommand()...)
	agent.Await("started")
	require.Regexp(t, `beta +heard \S+ ago +open: global mutations save delete trading`, hosts[0].fleet("status").OK())
	l.fleet("clear", "--why", "nothing to clear").OK("no fleet stop")
	hosts[0].unfollow()
	hosts[0].follow()
	hosts[0].RequireOpen(rig.AllGates...)

	l.fleet("STOP!", "it's", "--selling", "--why", "a | b\n\x1b[2J").OK("3 of 3 hosts")
	agent.Wait().Exits(77)
	require.NotContains(t, l.fleet("status").OK("STOPPED, by alice@", `it's --selling a | b\n\x1b[2J`), "\x1b")
	for _, h := range hosts {
		require.True(t, h.State().Stopped())
		h.awaitStop("fleet:alice@", `it's --selling a \x7c b\n\x1b[2J`)
		h.resume().Exits(1, "the fleet is stopped, by alice@", "control-fleet clear")
		h.Ctl("audit", "verify").OK()
	}

	hosts[2].Type("emergency_stop", "OFF\n")
	rig.Until(t, "the stop to be set again", func() bool { return strings.HasPrefix(rig.Read(t, hosts[2].Path("state/emergency_stop")), "ON") })

	l.fleet("clear").Exits(2, "needs a reason")
	l.fleet("clear", "--why", "over").OK("Cleared")
	for _, h := range hosts {
		h.awaitNoStop()
		require.True(t, h.State().Stopped())
	}
	hosts[0].GrantAll()
	require.True(t, hosts[1].State().Stopped())
	rig.Until(t, "the new gates in the list", func() bool { return strings.Contains(l.fleet("status").OK(), "trading") })
}

func TestAHostThatIsDownOrCutOffIsNamedAndStopsItself(t *testing.T) {
	l := newLab(t)
	l.join("alpha", longSilence)
	down, cut := l.join("beta", shortSilence), l.join("gamma", shortSilence)
	down.unfollow()
	cut.cut()
	require.Regexp(t, `alpha +confirmed.*\nbeta +UNCONFIRMED.*\ngamma +UNCONFIRMED`, l.fleet("stop", "drill").Exits(3, "1 of 3"))
	cut.awaitStop("no proof for 5s", "no answer")
	cut.resume().Exits(1, "might not reach this host")
	down.fleet("expire").OK()
	down.awaitStop("the follower is not running")

	cut.connect()
	cut.awaitProof()
	cut.awaitStop("drill")
	cut.resume().Exits(1, "the fleet is stopped")

	l.fleet("forget", "delta").Exits(1, "no host")
	l.fleet("forget", "beta").OK()
	require.NotContains(t, l.fleet("stop", "again").OK("2 of 2"), "beta")
}

func TestAHostConfirmsOnlyOnceItsAgentsAreGone(t *testing.T) {
	l := newLab(t)
	h := l.join("alpha", longSilence)
	// The follower cannot reach into this PID namespace, and the run there is frozen.
	run := exec.Command("unshare", append([]string{"--pid", "--kill-child", "--mount-proc"}, h.agentCommand()...)...)
	run.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	rig.StartCommand(t, run).Await("started")
	require.NoError(t, syscall.Kill(-run.Process.Pid, syscall.SIGSTOP))
	fromItself := rig.Start(t, h.fleetCommand("stop", "--config", l.path("operator.toml"))...)
	require.Regexp(t, `alpha +UNCONFIRMED.*stopped, but (still running: 4242|cannot tell)`, l.fleet("stop").Exits(3))
	fromItself.Wait().Exits(3, "THIS HOST IS NOT CONFIRMED")
	require.NoError(t, syscall.Kill(-run.Process.Pid, syscall.SIGCONT))
	rig.Until(t, "the confirmation", func() bool { return strings.Contains(l.fleet("status").OK(), " confirmed") })
}

func TestStatusDoctorAndTheMetricsShowTheLink(t *testing.T) {
	l := newLab(t)
	alone := rig.Granted(t)
	require.NotContains(t, strings.ToLower(alone.Ctl("status").OK()+alone.Ctl("status", "--json").OK()+alone.Ctl("status", "--prometheus").OK()), "fleet")

	h := l.newHost("alpha", longSilence)
	h.Ctl("status").OK("Problem: a fleet stop might not reach this host: the follower is not running")
	h.Ctl("status", "--json").OK(`"fleet":{"linked":false,"problem":`)
	h.Ctl("status", "--prometheus").OK("\ncontrol_plane_fleet_linked 0\n")
	h.Ctl("doctor").Exits(1, "FAIL  a fleet stop might not", "control-fleet.service")

	h.follow()
	h.Ctl("status").OK("Fleet: linked")
	h.Ctl("status", "--prometheus").OK("\ncontrol_plane_fleet_linked 1\n", "\ncontrol_plane_fleet_stop 0\n", "\ncontrol_plane_fleet_proof_timestamp_seconds 1")
	h.Ctl("doctor").OK("ok    a fleet stop would reach this host")

	l.fleet("stop", "a drill").OK()
	h.Ctl("status").OK("Fleet stop by alice@", "control-fleet clear")
	h.Ctl("status", "--json").OK(`"linked":true`, `"why":"a drill"}`)
	h.Ctl("status", "--prometheus").OK("\ncontrol_plane_fleet_stop 1\n")
	h.Ctl("doctor").OK("the fleet is stopped")
}

func TestTheSendersOwnHostStopsWhateverElseFails(t *testing.T) {
	l := newOfflineLab(t)
	h := l.newHost("alpha", longSilence)
	h.fleet("stop", "--help").Exits(2, "NOT STOPPED")
	h.fleet("halt").Exits(2, "NOT STOPPED")
	h.RequireOpen(rig.AllGates...)
	h.fleet("stop", "etcd", "is", "down").Exits(1, "This host is stopped", "FLEET NOT STOPPED", "connection refused")
	h.awaitStop("fleet:alice@", "etcd is down")

	h = l.newHost("beta", "soon")
	h.fleet("stop").Exits(1, "This host is stopped", "FLEET NOT STOPPED", `silence "soon"`)
	h.awaitStop("no reason given")
}

func TestARestartStopsNoHostButAnAbsenceDoes(t *testing.T) {
	l := newLab(t)
	h := l.join("alpha", longSilence) // a busy machine may take its time over the restart
	h.fleet("follow").Exits(1, "another follower is running")
	h.unfollow()
	standIn := rig.Start(t, h.fleetCommand("expire")...)
	standIn.Await("waiting")
	h.follow()
	standIn.Wait().OK()
	l.fleet("forget", "alpha").OK()
	h.unfollow()
	h.follow()
	l.fleet("status").OK("alpha")
	h.RequireOpen(rig.AllGates...)

	h = l.join("beta", shortSilence)
	h.follower.Signal(syscall.SIGSTOP)
	h.await("the note to age", func(link fleetnote.Link) bool { return !link.Up })
	h.Ctl("grant", "save", "--why", "test").Exits(1, "might not reach this host")
	h.follower.Signal(syscall.SIGKILL)
	h.follower.Wait()
	h.follow()
	h.awaitStop("no proof for 5s")

	h.GrantAll()
	h.unfollow()
	h.Type(".fleet", "{")
	h.follow()
	h.awaitStop("damaged")
}

func TestRemovingTheFileFreesTheHost(t *testing.T) {
	l := newLab(t)
	h := l.newHost("alpha", longSilence)
	h.Ctl("grant", "save", "--why", "test").Exits(1, "the follower is not running")
	l.fleet("stop", "before it joined").Exits(3, "No host")
	h.follow()
	h.awaitStop("before it joined")
	rig.Run(t, "rm", h.Path(fleetnote.Config)).OK()
	h.follower.Wait().OK("left its fleet")
	h.GrantAll()
	h.fleet("expire").OK()
	h.fleet("follow").Exits(1, "knows no fleet")
	h.RequireOpen(rig.AllGates...)
}
