package wall_test

import (
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/e2e/rig"
)

type process struct {
	pid  int
	line string
}

// descendants lists each process before its children, whose command line is the same until they exec.
func descendants(t *testing.T, pid int) (found []process) {
	for _, word := range strings.Fields(rig.Run(t, "pgrep", "-P", strconv.Itoa(pid)).Out) {
		child, _ := strconv.Atoi(word)
		line, _ := os.ReadFile("/proc/" + word + "/cmdline")
		found = append(found, process{child, strings.ReplaceAll(string(line), "\x00", " ")})
		found = append(found, descendants(t, child)...)
	}
	return found
}

func find(t *testing.T, run *rig.Shell, beginning string) int {
	for _, p := range descendants(t, run.Process.Process.Pid) {
		if strings.HasPrefix(p.line, beginning) {
			return p.pid
		}
	}
	require.FailNow(t, "no process "+beginning)
	return 0
}

func isAlive(pid int) bool {
	stat, err := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/stat")
	return err == nil && !strings.Contains(string(stat), ") Z ")
}

const writesForEver = "while :; do echo x >> reports/log; sleep 0.01; done &"

func TestAnyPartOfOursThatDiesOrHangsEndsTheRun(t *testing.T) {
	t.Parallel()
	for _, part := range []string{"control-sandbox files", "control-sandbox network", "control-gate: supervisor", "run"} {
		for _, signal := range []unix.Signal{unix.SIGKILL, unix.SIGSTOP} {
			t.Run(part+" "+signal.String(), func(t *testing.T) {
				s := newScene(t, "reports")
				agent := s.shell("[files]\nguarded = ['@/reports']")
				agent.Do("echo x > reports/log; " + writesForEver).OK()
				shell, victim := find(t, agent, "bash"), agent.Process.Process.Pid
				all := descendants(t, victim)
				if part != "run" {
					victim = find(t, agent, part)
				}
				require.NoError(t, unix.Kill(victim, signal))
				rig.Until(t, "the agent's end", func() bool { return !isAlive(shell) })
				if part == "run" {
					_ = unix.Kill(victim, unix.SIGCONT)
				}
				if ended := agent.Wait(); strings.HasPrefix(part, "control-sandbox") {
					ended.Exits(77, "helper")
				}
				for _, p := range all {
					rig.Until(t, "the end of "+p.line, func() bool { return !isAlive(p.pid) })
				}
				require.NotContains(t, rig.Read(t, "/proc/self/mountinfo"), s.data)
			})
		}
	}
}

func TestAStopDoesNotHangOnAFrozenFolder(t *testing.T) {
	s := newScene(t, "reports")
	agent := s.shell("[files]\nguarded = ['@/reports']")
	agent.Do("for n in 1 2 3 4 5 6 7 8; do " + writesForEver + " done").OK()
	shell := find(t, agent, "bash")
	writers := descendants(t, shell)
	require.NoError(t, unix.Kill(find(t, agent, "control-sandbox files"), unix.SIGSTOP))
	s.Ctl("stop").OK("STOPPED")
	require.False(t, isAlive(shell))
	for _, p := range writers {
		require.False(t, isAlive(p.pid), p.line)
	}
	agent.Wait().Exits(77)
}

func TestFoldersAreServedThroughTheGraceAndNoLongerThanTheAgentLives(t *testing.T) {
	s := newScene(t, "reports")
	s.profile("agent", "workdir = '@'\n[files]\nguarded = ['@/reports']")
	// The child reports the start: until it has dropped the trap, it would swallow the signal and sleep on.
	agent := rig.Start(t, s.Command("control-gate", "run", "--profile", "agent", "--gate", "trading", "--grace", "1h", "--", "sh", "-c",
		`trap 'echo tidied > reports/last; exit' TERM; (echo started; exec sleep 600) & wait`)...)
	agent.Await("started")
	s.Ctl("revoke", "trading").OK()
	agent.Wait().Exits(77, "trading is closed")
	require.Equal(t, "tidied\n", rig.Read(t, s.at("reports/last")))
}

func TestReplacingAListedFolderOnTheHostEndsTheRun(t *testing.T) {
	s := newScene(t, "reports", "other")
	agent := s.shell("[files]\nscratch = ['@']\nguarded = ['@/reports']")
	host := s.unconfined()
	host.Do("mv other older; mkdir other; sleep 0.6").OK()
	agent.Do("touch reports/x").OK()
	host.Do("mv reports old; mkdir reports").OK()
	agent.Wait().Exits(77, s.at("reports"), "replaced")
}

func TestTheNetworkHelperKeepsOnlyThePowerToRead(t *testing.T) {
	s := newScene(t)
	proc := "/proc/" + strconv.Itoa(find(t, s.shell(""), "control-sandbox network"))
	threads, err := os.ReadDir(proc + "/task")
	require.NoError(t, err)
	for _, thread := range threads {
		require.Regexp(t, `(?s)Uid:(\t65533){4}\n.*CapPrm:\t0+4\n.*NoNewPrivs:\t1`, rig.Read(t, proc+"/task/"+thread.Name()+"/status"))
	}
	require.FileExists(t, proc+"/root/etc/hosts")
	require.NoFileExists(t, proc+"/root/etc/passwd")
}

// Mounting a filesystem again empties its cache of names, as a shortage of memory does.
func TestTheGatesStayOpenWhenTheKernelEmptiesItsCaches(t *testing.T) {
	s := newScene(t)
	s.profile("agent", "")
	agent := rig.StartShell(t, rig.Inside(t, "mount -t proc proc /proc", s.Confined("agent", "bash")...)...)
	remount := []string{"nsenter", "--mount", "--target", strconv.Itoa(agent.Process.Process.Pid), "mount", "-o", "remount", "/proc"}
	rig.Run(t, remount...).OK()
	agent.Do("control-gate check save").OK()
}
