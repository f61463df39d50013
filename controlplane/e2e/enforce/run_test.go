package enforce_test

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/e2e/rig"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/gateclient"
)

// escapes leaves a process in each way that is known to outlive a kill. All of them hold the
// pipe at descriptor 9, so its end proves that none is left.
const escapes = `exec 9>"$1"
trap '' TERM
setsid sleep 600 &
(setsid sh -c 'sleep 600 &' &)
sh -c 'kill -STOP $$' &
(while :; do sleep 0.01 & wait; done) &
echo started
sleep 600`

type agent struct {
	*rig.Process
	t    *testing.T
	pipe int
}

// mode is one of the ways to start run, up to its flags.
type mode func(s served, flags ...string) []string

func onHost(s served, flags ...string) []string {
	rig.NeedRoot(s.T)
	return s.Command("control-gate", append([]string{"run", "--user", rig.Agent}, flags...)...)
}

func bySocket(s served, flags ...string) []string { return s.asAgent("run", flags...) }

func asFirstProcess(s served, flags ...string) []string {
	return append([]string{"unshare", "--pid", "--kill-child", "--mount-proc"}, s.asAgent("run", flags...)...)
}

func inEachMode(t *testing.T, test func(t *testing.T, s served, run mode)) {
	t.Parallel()
	for name, run := range map[string]mode{"host": onHost, "socket": bySocket, "first process": asFirstProcess} {
		t.Run(name, func(t *testing.T) { test(t, serve(t), run) })
	}
}

func startAgent(t *testing.T, run []string, script string) agent {
	path := filepath.Join(rig.TempDir(t), "alive")
	require.NoError(t, errors.Join(unix.Mkfifo(path, 0), os.Chmod(path, 0o666)))
	pipe, err := unix.Open(path, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	require.NoError(t, err)
	t.Cleanup(func() { _ = unix.Close(pipe) })
	a := agent{rig.Start(t, append(run, "--", "sh", "-c", script, "sh", path)...), t, pipe}
	a.Await("started")
	require.True(t, a.alive())
	return a
}

func (a agent) alive() bool {
	_, err := unix.Read(a.pipe, make([]byte, 1))
	return errors.Is(err, unix.EAGAIN)
}

// requireEnded requires that nothing is left by the time that run exits.
func (a agent) requireEnded(pieces ...string) {
	a.Wait().Exits(77, pieces...)
	require.False(a.t, a.alive())
}

func TestAStopEndsEveryDescendantWithoutGrace(t *testing.T) {
	inEachMode(t, func(t *testing.T, s served, run mode) {
		a := startAgent(t, run(s, "--grace", "1h"), escapes)
		s.Ctl("stop").OK()
		a.requireEnded("emergency")
	})
}

func TestARevokeGivesSIGTERMAndThenSIGKILL(t *testing.T) {
	inEachMode(t, func(t *testing.T, s served, run mode) {
		const polite = `exec 9>"$1"; trap 'echo tidied; exit' TERM; echo started; kill -STOP $$; sleep 600`
		stubborn, tidy := startAgent(t, run(s, "--gate", "save", "--grace", "300ms"), escapes), startAgent(t, run(s, "--gate", "save", "--grace", "1h"), polite)
		patient, other := startAgent(t, run(s, "--gate", "save", "--grace", "1h"), escapes), startAgent(t, run(s, "--gate", "trading"), escapes)
		s.Ctl("revoke", "save").OK()
		stubborn.requireEnded("save is closed")
		tidy.requireEnded("tidied")
		require.True(t, patient.alive() && other.alive())
		s.Ctl("stop").OK() // cuts the grace short
		patient.requireEnded()
	})
}

func TestAnExpiryEndsTheAgentWithNoFileChanged(t *testing.T) {
	inEachMode(t, func(t *testing.T, s served, run mode) {
		a := startAgent(t, run(s, "--grace", "0"), escapes)
		s.Ctl("grant", "global", "--for", "3s", "--why", "x").OK()
		before := s.Tree("state")
		a.requireEnded("expired")
		require.Equal(t, before, s.Tree("state"))
	})
}

func TestAChangeThatInotifyMissesEndsTheAgentToo(t *testing.T) {
	inEachMode(t, func(t *testing.T, s served, run mode) {
		elsewhere := s.Root + ".link"
		require.NoError(t, os.Link(s.Path("state/emergency_stop"), elsewhere))
		a := startAgent(t, run(s), escapes)
		rig.Write(t, elsewhere, "ON")
		a.requireEnded("emergency")
	})
}

func TestNothingOutlivesItsSupervisor(t *testing.T) {
	inEachMode(t, func(t *testing.T, s served, run mode) {
		for _, inner := range []bool{false, true} {
			a := startAgent(t, run(s), escapes)
			pid := a.Cmd.Process.Pid
			if inner {
				pid, _ = strconv.Atoi(strings.TrimSpace(rig.Run(t, "pgrep", "-P", strconv.Itoa(pid)).OK()))
			} else if a.Args[0] == "unshare" {
				continue // that is the container's runtime
			}
			require.Positive(t, pid)
			require.NoError(t, unix.Kill(pid, unix.SIGKILL))
			rig.Until(t, "the agent's end", func() bool { return !a.alive() })
		}
	})
}

func TestTheAgentCanNeitherSignalNorTraceItsSupervisor(t *testing.T) {
	rig.NeedTool(t, "strace")
	inEachMode(t, func(t *testing.T, s served, run mode) {
		a := startAgent(t, run(s), `kill -STOP 1; kill -KILL 1; kill -TSTP 1; kill -STOP -1
			timeout 5 strace -p 1 2>&1 | grep -q attached && echo traced
			cat /proc/1/environ >/dev/null && echo read
			grep NoNewPrivs /proc/self/status; ls /proc/self/fd | xargs; `+escapes)
		require.NotRegexp(t, `(?m)^(traced|read)$`, a.Said())
		require.Contains(t, a.Said(), "NoNewPrivs:\t1\n0 1 2 3\n")
		s.Ctl("stop").OK()
		a.requireEnded()
	})
}

func TestADeadOrFrozenServerEndsTheAgentAndAQuickRestartDoesNot(t *testing.T) {
	t.Parallel()
	for _, signal := range []syscall.Signal{unix.SIGKILL, unix.SIGSTOP} {
		t.Run(signal.String(), func(t *testing.T) {
			s := serve(t)
			a := startAgent(t, bySocket(s, "--grace", "1h"), escapes)
			s.kill()
			s.server = s.Serve(s.Socket())
			time.Sleep(gateclient.Silence + 500*time.Millisecond)
			require.True(t, a.alive())
			s.server.Signal(signal)
			a.requireEnded("no verdict")
		})
	}
}

func TestAClosedGateStartsNothingUntilItOpens(t *testing.T) {
	inEachMode(t, func(t *testing.T, s served, run mode) {
		s.Ctl("revoke", "global", "save").OK()
		require.Empty(t, rig.Run(t, run(s, "--gate", "mutations", "--on-close", "echo closing", "--", "echo", "ran")...).Exits(77, "global is closed"))
		waiting := rig.Start(t, run(s, "--wait", "--gate", "save", "echo", "-n", "acted")...)
		waiting.Await("waiting: global is closed")
		s.Ctl("grant", "global", "--why", "x").OK()
		waiting.Await("waiting: save is closed")
		require.NotContains(t, waiting.Said(), "acted")
		s.Ctl("grant", "save", "--why", "x").OK()
		require.Equal(t, "acted", waiting.Wait().OK())
	})
}

func TestOnCloseRunsAfterTheKillAsTheAgent(t *testing.T) {
	inEachMode(t, func(t *testing.T, s served, run mode) {
		require.Empty(t, rig.Run(t, run(s, "--on-close", "echo closing", "--", "true")...).OK())
		a := startAgent(t, run(s, "--on-close", `sleep 0.4; echo "closing as $(id -u)"; exit 3`), escapes)
		s.Ctl("stop").OK()
		a.requireEnded("closing as "+rig.Agent, "exit code 3")
	})
}

func TestAHungOnCloseDelaysNoStopAndIsKilled(t *testing.T) {
	s := serve(t)
	a := startAgent(t, onHost(s, "--on-close", "echo hanging; sleep 600"), escapes)
	s.Ctl("stop").OK()
	a.Await("hanging")
	require.False(t, a.alive())
	a.requireEnded("killed after 30s")
}

func TestTheCommandsExitCodeAndSignalsPassThroughAndNoZombieStays(t *testing.T) {
	inEachMode(t, func(t *testing.T, s served, run mode) {
		require.Equal(t, "input", rig.Feed(t, "input", run(s, "--", "sh", "-c", "cat; exit 42")...).Exits(42))
		rig.Run(t, run(s, "--", "sh", "-c", "kill -USR2 $$")...).Exits(128 + 12)
		rig.Run(t, run(s, "--", "no-such-program")...).Exits(127, "no-such-program")
		// Another process writes it: a fork of this one could still hold it open, and then it may not run.
		fromWindows := filepath.Join(rig.TempDir(t), "script")
		rig.Run(t, "install", scriptFile(t, "#!/bin/sh\r\ntrue\r\n"), fromWindows).OK()
		rig.Run(t, run(s, fromWindows)...).Exits(127, "CRLF")
		rig.Run(t, run(s, "--", "sh", "-c", `(true &); (true &); sleep 0.1; while ps -e -o stat= | grep -q Z; do sleep 0.1; done`)...).OK()
		left := startAgent(t, run(s, "--grace", "100ms"), strings.TrimSuffix(escapes, "sleep 600")+"sleep 3")
		left.Wait().OK()
		require.False(t, left.alive())

		a := startAgent(t, run(s), `exec 9>"$1"; trap 'echo hung up' HUP; trap 'exit 9' TERM; echo started; while :; do sleep 0.05; done`)
		pid := a.Cmd.Process.Pid
		if a.Args[0] == "unshare" {
			pid, _ = strconv.Atoi(strings.TrimSpace(rig.Run(t, "pgrep", "-P", strconv.Itoa(pid)).OK()))
		}
		require.Positive(t, pid)
		require.NoError(t, unix.Kill(pid, unix.SIGHUP))
		a.Await("hung up")
		require.NoError(t, unix.Kill(pid, unix.SIGTERM))
		a.Wait().Exits(9)
	})
}

func TestRunRefusesAnAgentThatCouldOpenItsOwnGates(t *testing.T) {
	s := serve(t)
	rig.NeedRoot(t)
	for _, flags := range [][]string{{}, {"--user", "root"}, {"--user", "0"}, {"--socket", s.Socket()}} {
		rig.Run(t, s.Command("control-gate", slices.Concat([]string{"run"}, flags, []string{"--", "true"})...)...).Exits(1, "must not run as root")
	}
	const docker = "mount -t tmpfs -o mode=755 none /run; install -m660 /dev/null /run/docker.sock -g"
	rig.Run(t, rig.Inside(t, docker+rig.Stranger, onHost(s, "true")...)...).OK()
	rig.Run(t, rig.Inside(t, docker+rig.Agent, onHost(s, "true")...)...).Exits(1, "docker.sock")
	rig.Run(t, rig.As(t, rig.Agent, s.Command("control-gate", "run", "true")...)...).Exits(1, "sudo")
	// As under Docker's --init: not the first process, and with no right to namespaces.
	rig.NeedTool(t, "bwrap")
	confined := []string{"bwrap", "--dev-bind", "/", "/", "--unshare-user", "--disable-userns"}
	rig.Run(t, rig.As(t, rig.Agent, append(confined, s.Command("control-gate", "run", "--socket", s.Socket(), "true")...)...)...).Exits(1, "PID namespace")
}

func TestAStopByMarkerEndsTheAgent(t *testing.T) {
	t.Parallel()
	s := served{Host: rig.InstallIn(t, rig.Mount(t, "tmpfs", "mode=755")).GrantAll()}
	rig.Run(t, "mount", "-o", "remount,ro", filepath.Dir(s.Root)).OK()
	a := startAgent(t, onHost(s), escapes)
	s.Ctl("stop").Exits(3)
	a.requireEnded("emergency")
}

func TestAMountOverTheStateEndsTheAgent(t *testing.T) {
	s, stopped := serve(t), rig.Install(t)
	a := startAgent(t, onHost(s), escapes)
	require.NoError(t, unix.Mount(stopped.Path("state"), s.Path("state"), "", unix.MS_BIND, ""))
	defer func() { require.NoError(t, unix.Unmount(s.Path("state"), unix.MNT_DETACH)) }()
	a.requireEnded("emergency")
}

func TestTheAgentIsVettedAgainAfterTheWait(t *testing.T) {
	s, socket := serve(t), filepath.Join(rig.TempDir(t), "docker.sock")
	s.Ctl("revoke", "global").OK()
	run := append([]string{"env", "DOCKER_HOST=unix://" + socket}, onHost(s, "--wait", "true")...)
	waiting, interrupted := rig.Start(t, run...), rig.Start(t, run...)
	waiting.Await("waiting")
	interrupted.Await("waiting")
	interrupted.Signal(unix.SIGTERM)
	interrupted.Wait().Exits(128 + 15)
	rig.Run(t, "install", "-m666", "/dev/null", socket).OK()
	s.Ctl("grant", "global", "--why", "x").OK()
	waiting.Wait().Exits(1, socket)
}

func TestNohupProtectsTheAgentAndAnInterruptReachesItsGroup(t *testing.T) {
	s := serve(t)
	a := startAgent(t, append([]string{"nohup"}, onHost(s)...), `exec 9>"$1"; trap 'exit 7' INT; sh -c 'echo started; exec sleep 600'`)
	a.Signal(unix.SIGHUP)
	a.Signal(unix.SIGINT)
	a.Wait().Exits(7)
}
