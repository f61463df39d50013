package enforce_test

import (
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/e2e/rig"
)

// fillsPids takes every pid that comes free. A shell gives up at its first failed fork.
const fillsPids = `exec 9>"$1"; exec perl -e '$|=1; for (;;) { $p = fork; if (!defined $p) { print "started\n" unless $said++; select undef, undef, undef, 0.01 } elsif (!$p) { sleep 600; exit } }'`

// cgroup is one of the test's own, as a service would have.
type cgroup struct {
	t    *testing.T
	path string
}

// newCgroup takes a controller of version 1 where the host has it, and then files and their values.
func newCgroup(t *testing.T, controller string, settings ...string) cgroup {
	rig.NeedRoot(t)
	above := "/sys/fs/cgroup"
	if own := regexp.MustCompile(`(?m)^\d+:((?:\w+,)*` + controller + `(?:,\w+)*):(.*)`).FindStringSubmatch(rig.Read(t, "/proc/self/cgroup")); own != nil {
		above = filepath.Join(above, own[1], own[2])
	} else if _, err := os.Stat(above + "/unified"); err == nil {
		above += "/unified"
	}
	path, err := os.MkdirTemp(above, "rig")
	if err != nil {
		t.Skip("needs to make a cgroup: ", err)
	}
	t.Cleanup(func() {
		rig.Until(t, "an empty cgroup", func() bool {
			children, _ := filepath.Glob(path + "/control-gate-*")
			for _, child := range children {
				_ = unix.Rmdir(child)
			}
			return unix.Rmdir(path) == nil
		})
	})
	require.NoError(t, os.Chmod(path, 0o755))
	_ = unix.Setxattr(path, "trusted.delegate", []byte("1"), 0)
	c := cgroup{t, path}
	for i := 0; i < len(settings); i += 2 {
		if _, err := os.Stat(path + "/" + settings[i]); err == nil {
			c.set(settings[i], settings[i+1])
		}
	}
	return c
}

func (c cgroup) set(file, value string) {
	require.NoError(c.t, os.WriteFile(c.path+"/"+file, []byte(value), 0))
}

func (c cgroup) holding(argv ...string) []string {
	return append([]string{"sh", "-ec", `echo 0 >"$0/cgroup.procs"; exec "$@"`, c.path}, argv...)
}

func (c cgroup) number(file string) int {
	number, err := strconv.Atoi(strings.TrimSpace(rig.Read(c.t, c.path+"/"+file)))
	require.NoError(c.t, err)
	return number
}

func TestAFullPidsLimitStopsNeitherTheKillNorOnClose(t *testing.T) {
	inEachMode(t, func(t *testing.T, s served, run mode) {
		service := newCgroup(t, "pids", "pids.max", "200")
		// As on a host with many cores, weeks into a run: each collection of garbage wants threads.
		manyCores := append([]string{"env", "GOMAXPROCS=32", "GOGC=1"}, run(s, "--grace", "300ms", "--on-close", "/bin/echo cancelled | cat")...)
		a := startAgent(t, service.holding(manyCores...), strings.Replace(fillsPids, "$|=1;", `$|=1; $SIG{TERM}="IGNORE";`, 1))
		if strings.HasSuffix(t.Name(), "host") {
			require.Less(t, service.number("pids.current"), 180, "helpers need room too")
		} else {
			// A thread that ends leaves its pid free for a moment, and a fork that fails counts for one.
			rig.Until(t, "a full limit", func() bool { return service.number("pids.current") == 200 })
		}
		pid := a.Cmd.Process.Pid
		if strings.HasSuffix(t.Name(), "process") {
			pid = a.supervisor()
		}
		for range 1000 { // to make garbage
			_ = unix.Kill(pid, unix.SIGTERM)
			time.Sleep(100 * time.Microsecond)
		}
		s.Ctl("revoke", "global").OK()
		a.requireEnded("global is closed", "cancelled")
	})
}

func TestAFullPidsLimitLeavesRoomForTheHelpers(t *testing.T) {
	s, folder := serve(t), rig.AgentsFolder(t)
	s.Profile("queen", "[files]\nguarded = ["+strconv.Quote(folder)+"]")
	const fillsAndWrites = `$|=1; for (1..16) { fork or do { sleep 1 until -e "$ARGV[0]/full"; for $n (1..50) { open F, ">$ARGV[0]/$$.$n" or die; close F } print "wrote\n"; sleep 600 } }
		while (defined($p = fork)) { $p or sleep 600 } open F, ">$ARGV[0]/full" or die; sleep 600`
	a := rig.Start(t, newCgroup(t, "pids", "pids.max", "200").holding(s.Confined("queen", "perl", "-e", fillsAndWrites, folder)...)...)
	a.Await(strings.Repeat("wrote\n", 16))
	s.Ctl("revoke", "global").OK()
	a.Wait().Exits(77, "global is closed")
}

// Files in memory belong to no process, so no kill frees them.
func TestAFullMemoryLimitStopsNeitherTheKillNorOnClose(t *testing.T) {
	s := serve(t)
	service := newCgroup(t, "memory", "memory.limit_in_bytes", "128M", "memory.max", "128M", "memory.swap.max", "0", "memory.swappiness", "0")
	folder := rig.Mount(t, "tmpfs", "mode=777,size=200m")
	a := startAgent(t, service.holding(onHost(s, "--on-close", "echo cancelled")...), `exec 9>"$1"; echo "score $(cat /proc/self/oom_score_adj)"
		(echo 1000 >/proc/self/oom_score_adj; exec fallocate -l 190M `+folder+`/hog); echo "started after $?"; exec sleep 600`)
	require.Regexp(t, `score ([5-9]\d\d|1000)\nstarted after (137|1)\n`, a.Said())
	children, _ := filepath.Glob(service.path + "/control-gate-*/memory.[lm][ia][mx]*")
	var limits string
	for _, file := range children {
		limits += rig.Read(t, file)
	}
	require.Contains(t, limits, strconv.Itoa(96<<20))
	s.Ctl("revoke", "global").OK()
	a.requireEnded("global is closed", "cancelled")
}

func TestTheAgentGetsACgroupOfItsOwnOnlyWhereThatIsDelegated(t *testing.T) {
	s := serve(t)
	service := newCgroup(t, "none")
	own := filepath.Base(service.path)
	out := rig.Run(t, service.holding(onHost(s, "grep", "-h", "^0::", "/proc/self/cgroup", "/proc/1/cgroup")...)...).OK()
	places := regexp.MustCompile(own+`/control-gate-\d+\n`).FindAllString(out, -1)
	require.Len(t, places, 2, out)
	require.NotEqual(t, places[0], places[1])
	left, _ := filepath.Glob(service.path + "/control-gate-*")
	require.Empty(t, left)

	require.NoError(t, unix.Removexattr(service.path, "trusted.delegate"))
	rig.Run(t, service.holding(onHost(s, "grep", "^0::", "/proc/self/cgroup")...)...).OK(own + "\n")
}

func TestTheSupervisorRunsAheadOfTheAgentWhichKeepsItsPriority(t *testing.T) {
	s := serve(t)
	a := startAgent(t, append([]string{"nice", "-n", "19"}, onHost(s)...), `echo "policy $(ps -o cls=,ni= $$ | xargs)"; `+idles)
	require.Contains(t, a.Said(), "policy TS 19")
	rig.Until(t, "a supervisor that comes first", func() bool {
		return regexp.MustCompile(`RR|-20`).MatchString(rig.Run(t, "ps", "-o", "cls=,ni=", strconv.Itoa(a.supervisor())).OK())
	})
}

func TestACloggedStreamDoesNotHoldUpOnClose(t *testing.T) {
	inEachMode(t, func(t *testing.T, s served, run mode) {
		folder := rig.TempDir(t)
		require.NoError(t, os.Chmod(folder, 0o777))
		unread := append([]string{"bash", "-c", `exec "$@" > >(exec sleep 70) 2>&1`, "bash"},
			run(s, "--on-close", "seq 500000; seq 500000 >&2; touch "+folder+"/cancelled", "sh", "-c", "head -c 65536 /dev/zero; touch "+folder+"/full; exec yes")...)
		a := rig.Start(t, append([]string{"unshare", "--pid", "--kill-child", "--mount-proc", "sh", "-c", `"$@"; exit`, "sh"}, unread...)...)
		rig.Until(t, "a full pipe", func() bool { return unix.Access(folder+"/full", 0) == nil })
		s.Ctl("revoke", "global").OK()
		a.Wait().Exits(77)
		require.FileExists(t, folder+"/cancelled")
	})
}

func TestNoSignalOfTheAgentsCrashesItsSupervisor(t *testing.T) {
	inEachMode(t, func(t *testing.T, s served, run mode) {
		a := startAgent(t, run(s, "--on-close", "echo cancelled"), `for n in 4 5 6 7 8 11 13 14 16 $(seq 17 64); do kill -$n 1; done 2>/dev/null; sleep 0.2; `+idles)
		s.Ctl("stop").OK()
		a.requireEnded("emergency", "cancelled")
	})
}

func TestADeadOrFrozenSupervisorEndsTheRunAndOnCloseRuns(t *testing.T) {
	s := serve(t)
	for _, run := range []mode{onHost, bySocket} {
		dead, frozen := startAgent(t, run(s, "--on-close", "echo cancelled"), escapes), startAgent(t, run(s, "--on-close", "echo cancelled"), escapes)
		require.NoError(t, unix.Kill(dead.supervisor(), unix.SIGKILL))
		require.NoError(t, unix.Kill(frozen.supervisor(), unix.SIGSTOP))
		dead.requireEnded("the supervisor died", "cancelled")
		frozen.requireEnded("the supervisor was frozen", "cancelled")
	}
}

func TestAStateThatNeverAnswersEndsTheAgent(t *testing.T) {
	s := serve(t)
	a := startAgent(t, onHost(s, "--grace", "1h", "--on-close", "echo cancelled"), escapes)
	device, err := os.OpenFile("/dev/fuse", os.O_RDWR, 0)
	if err != nil {
		t.Skip("needs FUSE: ", err)
	}
	require.NoError(t, unix.Mount("hung", s.Path("state"), "fuse", 0, "rootmode=40000,user_id=0,group_id=0,fd="+strconv.Itoa(int(device.Fd()))))
	defer func() { _, _ = device.Close(), unix.Unmount(s.Path("state"), unix.MNT_DETACH) }()
	a.requireEnded("no verdict from "+s.Root, "cancelled")
	require.Empty(t, rig.Run(t, onHost(s, "echo", "acted")...).Exits(77, "not started: no verdict"))
}
