package enforce_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/e2e/rig"
)

const idles = `exec 9>"$1"; trap '' TERM; setsid sleep 600 & echo started; exec sleep 600`

// granted has no server, and its test does not run beside the others.
func granted(t *testing.T) served { return served{Host: rig.Granted(t)} }

func childOf(t *testing.T, pid int) int {
	child, err := strconv.Atoi(strings.TrimSpace(rig.Run(t, "pgrep", "-P", strconv.Itoa(pid)).OK()))
	require.NoError(t, err)
	return child
}

func (a agent) supervisor() int { return childOf(a.t, a.Cmd.Process.Pid) }

// withoutRoot is a command's output less the install's path, whose random digits may spell a uid.
func (s served) withoutRoot(command string) string {
	return strings.ReplaceAll(s.Ctl(command).OK(), s.Root, "")
}

// requireStopped holds stop to its word. On a busy machine the kernel may need more than two
// seconds, and then stop must say so.
func (s served) requireStopped(agents ...agent) (said string) {
	rig.Until(s.T, "a stop that exits 0", func() bool {
		result := s.Ctl("stop")
		if said += result.Out + result.Err; result.Code != 0 {
			result.Exits(3)
			require.Regexp(s.T, "still there|cannot tell which agents", result.Err)
		}
		return result.Code == 0
	})
	for _, a := range agents {
		require.False(s.T, a.alive())
	}
	return said
}

func TestStoppedMeansStopped_AThousandBusyProcesses(t *testing.T) {
	s, gun := granted(t), filepath.Join(rig.TempDir(t), "gun")
	require.NoError(t, unix.Mkfifo(gun, 0o644))
	trigger, err := os.OpenFile(gun, os.O_RDWR, 0)
	require.NoError(t, err)
	// They all begin to spin when the pipe ends. One cgroup holds them and the supervisor.
	a := startAgent(t, newCgroup(t, "cpu").holding(onHost(s)...), `exec 9>"$1" 8<`+gun+`; i=0
		while [ $((i+=1)) -le 1000 ]; do (read -r _ <&8; while :; do :; done) & done
		echo started; wait`)
	require.NoError(t, trigger.Close())
	time.Sleep(200 * time.Millisecond)
	require.Contains(t, s.requireStopped(a), rig.Agent)
	a.requireEnded("emergency")
}

func TestStoppedMeansStopped_AFullPidsLimit(t *testing.T) {
	s := granted(t)
	a := startAgent(t, newCgroup(t, "pids", "pids.max", "120").holding(onHost(s, "--on-close", "/bin/echo cancelled")...), fillsPids)
	s.requireStopped(a)
	a.requireEnded("emergency", "cancelled")
}

func TestStoppedMeansStopped_AFrozenSupervisor(t *testing.T) {
	s := granted(t)
	a := frozenAgent(t, s, "--on-close", "echo cancelled")
	require.Contains(t, s.requireStopped(a), rig.Agent)
	a.Signal(unix.SIGCONT)
	a.requireEnded("emergency", "cancelled")
}

func TestStoppedMeansStopped_AHundredAgents(t *testing.T) {
	s, other := granted(t), granted(t)
	spared := startAgent(t, onHost(other), idles)
	var agents []agent
	for uid := 5000; uid < 5100; uid++ {
		agents = append(agents, startAgent(t, onHost(s, "--user", strconv.Itoa(uid)), idles))
	}
	said := s.requireStopped(agents...)
	for i, a := range agents {
		require.Contains(t, said, strconv.Itoa(5000+i))
		a.requireEnded()
	}
	require.True(t, spared.alive())
	require.NotContains(t, s.withoutRoot("stop"), "5000")
}

// hungDisk answers no lookup until it is released. Once a FUSE server has read a request, not even SIGKILL ends the wait.
type hungDisk struct {
	fuse.RawFileSystem
	asked, released chan struct{}
}

func (d hungDisk) Lookup(<-chan struct{}, *fuse.InHeader, string, *fuse.EntryOut) fuse.Status {
	d.asked <- struct{}{}
	<-d.released
	return fuse.ENOENT
}

func TestStoppedMeansStopped_WhatIsLeftIsNamed(t *testing.T) {
	rig.NeedRoot(t)
	s, folder := granted(t), rig.TempDir(t)
	disk := hungDisk{fuse.NewDefaultRawFileSystem(), make(chan struct{}, 1), make(chan struct{})}
	server, err := fuse.NewServer(disk, folder, &fuse.MountOptions{DirectMountStrict: true, AllowOther: true})
	require.NoError(t, err)
	go server.Serve()
	release := sync.OnceFunc(func() { close(disk.released) })
	defer func() {
		release()
		require.NoError(t, unix.Unmount(folder, unix.MNT_DETACH))
	}()

	a := startAgent(t, onHost(s), `exec 9>"$1"; echo started; exec cat `+folder+"/file")
	rig.Until(t, "the request", func() bool { return len(disk.asked) > 0 })
	command := strconv.Itoa(childOf(t, a.supervisor()))
	s.Ctl("stop").Exits(3, rig.Agent+": "+command+" (cat)")
	s.RequireOpen()
	require.True(t, a.alive())
	release()
	s.requireStopped(a)
}

func TestStoppedMeansStopped_InATrialAndAsAFirstProcess(t *testing.T) {
	s := granted(t)
	first := startAgent(t, append([]string{"unshare", "--pid", "--kill-child", "--mount-proc"}, onHost(s, "--on-close", "sleep 600")...), escapes)
	require.Contains(t, s.requireStopped(first), rig.Agent)

	folder := rig.TempDir(t)
	require.NoError(t, os.Chown(folder, 4343, 4343))
	t.Cleanup(func() { _ = os.RemoveAll("/tmp/control-plane-" + rig.Stranger) })
	trial := rig.Place(t, folder)
	own := func(program string, args ...string) []string {
		return rig.As(t, rig.Stranger, trial.Command(program, args...)...)
	}
	rig.Run(t, own("control-deploy", "install")...).OK()
	rig.Run(t, own("controlctl", "resume", "--why", "x")...).OK()
	rig.Run(t, own("controlctl", "grant", "global", "--why", "x")...).OK()
	a := startAgent(t, own("control-gate", "run"), escapes)
	rig.Run(t, own("controlctl", "stop")...).OK(rig.Stranger)
	require.False(t, a.alive())

	rig.Run(t, own("controlctl", "resume", "--why", "x")...).OK()
	rig.Run(t, own("controlctl", "grant", "global", "--why", "x")...).OK()
	a = startAgent(t, own("control-gate", "run"), escapes)
	a.freeze()
	require.Contains(t, trial.Ctl("stop").Out, "ended    the agent "+rig.Stranger) // with sudo
	require.False(t, a.alive())
}

func TestAStaleOrForgedEntryMakesStopNeitherSignalNorWait(t *testing.T) {
	s, other := granted(t), granted(t)
	crashed, elsewhere := startAgent(t, onHost(s), idles), startAgent(t, onHost(other), idles)
	marker, err := controlplane.Reader{Root: s.Root}.MarkerPath()
	require.NoError(t, err)
	prefix := controlplane.RunFolder + "/runs/" + filepath.Base(marker)
	entries, _ := filepath.Glob(prefix + ".*")
	require.Len(t, entries, 1)
	rig.Run(t, rig.As(t, rig.Agent, "touch", prefix+".forged")...).Exits(1, "Permission denied")
	var entry map[string]json.RawMessage
	require.NoError(t, json.Unmarshal([]byte(rig.Read(t, entries[0])), &entry))
	crashed.Signal(unix.SIGKILL)
	rig.Until(t, "the run to leave the list", func() bool { return !strings.Contains(s.withoutRoot("status"), rig.Agent) })

	forge := func(name string, pid, later int) {
		started, _ := strconv.Atoi(strings.Fields(rig.Read(t, fmt.Sprintf("/proc/%d/stat", pid)))[21])
		entry["pid"], entry["started"] = []byte(strconv.Itoa(pid)), []byte(strconv.Itoa(started+later))
		content, _ := json.Marshal(entry)
		rig.Write(t, prefix+"."+name, string(content))
	}
	const sleeps = `echo ready; read -r _ <"$0"`
	const disguised = "printf gate-supervisor >/proc/self/comm; " + sleeps
	require.NoError(t, unix.Mkfifo(prefix+".fifo", 0o600))
	silent := filepath.Join(rig.TempDir(t), "silent")
	require.NoError(t, unix.Mkfifo(silent, 0o644))
	container := []string{"unshare", "--pid", "--kill-child"}
	strangers := map[string]*rig.Process{
		"no namespace": rig.Start(t, "sh", "-c", disguised, silent),
		"other name":   rig.Start(t, append(container, "sh", "-c", sleeps, silent)...),
		"other user":   rig.Start(t, append(container, rig.As(t, rig.Agent, "--pdeathsig", "keep", "sh", "-c", disguised, silent)...)...),
	}
	for name, stranger := range strangers {
		stranger.Await("ready")
		if pid := stranger.Process.Pid; name == "no namespace" {
			forge(name, pid, 0)
		} else {
			forge(name, childOf(t, pid), 0)
		}
	}
	forge("reused pid", elsewhere.supervisor(), -1)
	rig.Write(t, prefix+".broken", `{"pid":`)
	require.NotContains(t, s.withoutRoot("stop"), rig.Agent)
	require.True(t, elsewhere.alive())
	for name, stranger := range strangers {
		require.True(t, stranger.Running(), name)
	}

	forge("control", elsewhere.supervisor(), 0)
	s.requireStopped(elsewhere)
}

func TestARunThatStopCouldNotFindDoesNotStart(t *testing.T) {
	s := serve(t)
	rig.Run(t, rig.Inside(t, "mount -t tmpfs none /run", onHost(s, "echo", "acted")...)...).OK("acted")
	require.Empty(t, rig.Run(t, rig.Inside(t, "mount -t tmpfs -o ro none /run", onHost(s, "echo", "acted")...)...).Exits(1, "cannot list the run"))
}

func TestNoStopIsMissedHoweverShort(t *testing.T) {
	for name, closing := range map[string][]string{"emergency stop": {"stop"}, "opened again": {"revoke", "save"}} {
		t.Run(name, func(t *testing.T) {
			s := serve(t)
			a, other := startAgent(t, bySocket(s, "--gate", "save", "--grace", "0"), idles), startAgent(t, bySocket(s, "--gate", "trading"), idles)
			// Paused as a container is, so that no deadline ends them on a slow machine.
			paused := []int{a.Cmd.Process.Pid, other.Cmd.Process.Pid, a.supervisor(), other.supervisor()}
			for _, pid := range paused {
				require.NoError(t, unix.Kill(pid, unix.SIGSTOP))
			}
			s.kill()
			s.Ctl(closing...).OK()
			s.GrantAll()
			s.Serve(s.Socket())
			for _, pid := range paused {
				require.NoError(t, unix.Kill(pid, unix.SIGCONT))
			}
			a.requireEnded(name)
			if closing[0] == "revoke" {
				require.True(t, other.alive())
			}
		})
	}
}

// frozenAgent can be ended by stop alone.
func frozenAgent(t *testing.T, s served, flags ...string) agent {
	a := startAgent(t, onHost(s, flags...), escapes)
	a.freeze()
	return a
}

func (a agent) freeze() {
	a.Signal(unix.SIGSTOP)
	require.NoError(a.t, unix.Kill(a.supervisor(), unix.SIGSTOP))
}

func TestStoppedMeansStopped_BeforeTheLogIsRead(t *testing.T) {
	s := granted(t)
	a := frozenAgent(t, s)
	// Reading this never ends, so stop waits as it does over a very long log.
	head := s.Path("audit/control_audit.head")
	require.NoError(t, os.Remove(head))
	require.NoError(t, unix.Mkfifo(head, 0o600))
	slow, err := os.OpenFile(head, os.O_RDWR, 0)
	require.NoError(t, err)
	defer func() { _ = slow.Close() }()
	stop := rig.Start(t, s.Command("controlctl", "stop")...)
	stop.Await(rig.Agent)
	require.True(t, stop.Running())
	rig.Until(t, "the agent's end", func() bool { return !a.alive() })
}

func TestStoppedMeansStopped_OnAFrozenFilesystem(t *testing.T) {
	s := served{Host: rig.InstallIn(t, rig.Disk(t)).GrantAll()}
	a := frozenAgent(t, s)
	rig.Run(t, "fsfreeze", "--freeze", filepath.Dir(s.Root)).OK()
	defer func() { rig.Run(t, "fsfreeze", "--unfreeze", filepath.Dir(s.Root)).OK() }()
	stop := rig.Start(t, s.Command("controlctl", "stop")...)
	stop.Await("STOPPED by a marker")
	stop.Await(rig.Agent)
	rig.Until(t, "the agent's end", func() bool { return !a.alive() })
}

// systemd-tmpfiles removes what has lain in /tmp for ten days.
func TestStopFindsATrialsAgentAfterTmpHasBeenCleaned(t *testing.T) {
	t.Parallel()
	rig.NeedRoot(t)
	rig.NeedTool(t, "systemd-tmpfiles")
	const entries = "/tmp/control-plane-4344"
	folder := rig.TempDir(t)
	require.NoError(t, os.Chown(folder, 4344, 4344))
	trial := rig.Place(t, folder)
	own := func(program string, args ...string) []string {
		return rig.As(t, "4344", trial.Command(program, args...)...)
	}
	aside, err := os.MkdirTemp("/tmp", "rig") // only this is cleaned
	require.NoError(t, err)
	t.Cleanup(func() { _, _ = os.RemoveAll(entries), os.RemoveAll(aside) })
	rig.Run(t, own("control-deploy", "install")...).OK()
	rig.Run(t, own("controlctl", "resume", "--why", "x")...).OK()
	rig.Run(t, own("controlctl", "grant", "global", "--why", "x")...).OK()
	startAgent(t, own("control-gate", "run"), idles)

	rig.Write(t, aside+"/control/file", "")
	require.NoError(t, os.Rename(entries, aside+"/entries"))
	rig.Feed(t, "e "+aside+" - - - 0\n", "systemd-tmpfiles", "--clean", "-").OK()
	require.NoDirExists(t, aside+"/control")
	require.NoError(t, os.Rename(aside+"/entries", entries))
	rig.Run(t, own("controlctl", "stop")...).OK("4344")
}
