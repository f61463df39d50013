package folders

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/e2e/rig"
)

func TestTheServerActsAsTheAgentWithItsGroupsAndNoMore(t *testing.T) {
	t.Parallel()
	rig.NeedTool(t, "setfacl")
	s := newScene(t)
	const team, strangers = 5000, 5001
	accounts := rig.TempDir(t)
	rig.Write(t, accounts+"/passwd", "root:x:0:0::/root:/bin/sh\nworker:x:4242:4242::/nonexistent:/usr/sbin/nologin\n")
	rig.Write(t, accounts+"/group", "root:x:0:\nworker:x:4242:\nteam:x:5000:worker\nstrangers:x:5001:\n")
	s.user, s.wrap = "worker", func(argv ...string) []string {
		return rig.Inside(t, "for file in passwd group; do mount --bind "+accounts+"/$file /etc/$file; done", argv...)
	}
	for name, group := range map[string]int{"team": team, "strangers": strangers, "root": 0, "acl": 0} {
		for path, mode := range map[string]uint32{s.plant(s.guarded+"/"+name+"/file", name): 0o660, s.guarded + "/" + name: 0o770} {
			require.NoError(t, unix.Chown(path, 0, group))
			require.NoError(t, unix.Chmod(path, mode))
		}
	}
	rig.Run(t, "setfacl", "-Rm", "u:4242:rwX", s.guarded+"/acl").OK()
	rig.Run(t, "install", "-m", "744", "/bin/true", s.guarded+"/roots").OK()
	rig.Run(t, "install", "-m", "755", "/bin/true", s.guarded+"/anyones").OK()
	s.start()

	for name, errno := range map[string]unix.Errno{"team": 0, "acl": 0, "strangers": unix.EACCES, "root": unix.EACCES} {
		for _, c := range []Call{{Verb: "list"}, {Verb: "read", Path: "/file"}, {Verb: "truncate", Path: "/file"}, {Verb: "mkdir", Path: "/new"}, {Verb: "remove", Path: "/file"}} {
			s.fails(errno, c.in(s.guarded+"/"+name))
		}
	}
	s.fails(unix.EPERM, Call{Verb: "chmod", Path: s.guarded + "/roots", At: 0o777})
	require.Contains(t, s.sh(s.guarded, "./anyones; test ! -w roots; test -r roots; ! ./roots"), "Permission denied")

	s.sh(s.guarded, "umask 027; touch file; mkdir folder; ln -s file link; chown 4242:4242 file")
	require.Equal(t, "4242 4242 640\n4242 4242 750\n4242 4242 777\n", rig.Run(t, "env", "-C", s.guarded, "stat", "-c", "%u %g %a", "file", "folder", "link").OK())
	s.fails(unix.EPERM, Call{Verb: "chgrp", Path: s.guarded + "/file", At: team})

	threads, err := filepath.Glob(s.server() + "/task/*/status")
	require.NoError(t, err)
	require.NotEmpty(t, threads)
	for _, thread := range threads {
		status := rig.Read(t, thread)
		for _, line := range []string{`Uid:(\t65533){3}\t4242`, `Gid:(\t4242){4}`, `Groups:\t(4242 )*5000 `, `CapPrm:\t0+4`, `CapEff:\t0+`, `NoNewPrivs:\t1`} {
			require.Regexp(t, "\n"+line+"\n", status)
		}
	}
	pid := regexp.MustCompile(`NSpid:.*\t(\d+)\n`).FindStringSubmatch(rig.Read(t, s.server()+"/status"))[1]
	require.Contains(t, s.sh(s.guarded, "kill -0 $$; test ! -r /proc/"+pid+"/mem; ! kill -0 "+pid), "Operation not permitted")
}

func TestEachChangeAndRefusalIsRecordedByItsPath(t *testing.T) {
	t.Parallel()
	s := newScene(t).start()
	s.gates(true, false)
	s.plant(s.guarded+"/old", "")
	s.sh(s.guarded, "mkdir a; exec 3> a/file; mv a b; echo contents >&3; cat old; ! rm old")
	s.gates(false, false)
	s.sh(s.guarded, "! touch late")
	for _, last := range []string{"/b/file", "/late"} { // changes and refusals are written apart, in any order
		rig.Until(t, "the record of "+last, func() bool { return strings.Contains(s.Ctl("activity").OK(), last) })
	}
	s.Ctl("activity").OK("create "+s.guarded+"/a/file", "rename "+s.guarded+"/a to "+s.guarded+"/b", "write "+s.guarded+"/b/file")
	denied := s.Ctl("activity", "--denied").OK("remove "+s.guarded+"/old", "grant delete", "create "+s.guarded+"/late", "grant save")
	require.NotContains(t, denied, "/file")
}

// The disk is bindfs, which a signal can hold up.
func TestASlowSyncIsWaitedForButADeadDiskEndsTheRun(t *testing.T) {
	t.Parallel()
	rig.NeedRoot(t)
	rig.NeedTool(t, "bindfs")
	onSlowDisk := func() (s *scene, disk *rig.Process, fd int) {
		below, top := rig.TempDir(t), rig.TempDir(t)
		rig.Write(t, below+"/mounted", "")
		disk = rig.Start(t, "bindfs", "-f", below, top)
		rig.Until(t, "the mount", func() bool { return unix.Access(top+"/mounted", unix.F_OK) == nil })
		t.Cleanup(func() { require.NoError(t, unix.Unmount(top, unix.MNT_DETACH)) })
		s = newSceneIn(t, top).start()
		t.Cleanup(func() { disk.Signal(unix.SIGCONT) })
		fd = s.ok(Call{Verb: "open", Path: s.guarded + "/file", Flags: unix.O_WRONLY | unix.O_CREAT}).FD
		disk.Signal(unix.SIGSTOP)
		require.NoError(t, unix.Waitid(unix.P_PID, disk.Process.Pid, new(unix.Siginfo), unix.WSTOPPED, nil))
		return s, disk, fd
	}
	syncing, disk, fd := onSlowDisk()
	synced := syncing.begin(Call{Verb: "sync", FD: fd})
	writing, dead, fd := onSlowDisk()
	writing.begin(Call{Verb: "write", FD: fd, Text: "x"})
	puppet := writing.process(puppetLine())
	rig.Until(t, "the agent's end", func() bool {
		// The thread that wrote waits in the kernel until the disk answers, and may be the first one.
		status, err := os.ReadFile(puppet + "/status")
		return err != nil || regexp.MustCompile(`\nState:\tZ|\nShdPnd:\t\w*[13579bdf]\w\w\n`).Match(status) // SIGKILL is bit 9
	})
	dead.Signal(unix.SIGCONT)
	require.Contains(t, writing.run.Wait().Err, "silent")
	disk.Signal(unix.SIGCONT)
	require.Zero(t, synced().Errno)
	syncing.ok(Call{Verb: "list", Path: syncing.guarded})
}

var manyFiles = flag.Int("files", 1000, "that the agent makes while the server's memory is watched")

func TestTheServerForgetsFilesThatTheKernelStillKnows(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.plant(s.guarded+"/first/file", "first")
	// The agent takes longer to make a file than the host, so by default it makes few.
	made, planted := unlessShort(*manyFiles, 100), unlessShort(100_000, 100)
	s.plantFolder(s.guarded + "/many/made")
	require.NoError(t, churn(s.guarded+"/many", planted))
	s.start()
	descriptors := func() int {
		entries, err := os.ReadDir(s.server() + "/fd")
		require.NoError(t, err)
		return len(entries)
	}
	before := descriptors()
	for done := 0; done < made; done += 10_000 {
		s.ok(Call{Verb: "churn", Path: fmt.Sprint(s.guarded, "/many/made/", done), At: int64(min(made-done, 10_000))})
	}
	require.Equal(t, fmt.Sprint(made+planted, "\nfirst open\n"), s.sh(s.guarded+"/first",
		"cat file > /dev/null; exec 3> open; find ../many -type f | wc -l; echo ' open' >&3; cat file open ../many/0/0"))
	peak, err := strconv.Atoi(regexp.MustCompile(`VmHWM:\s*(\d+)`).FindStringSubmatch(rig.Read(t, s.server()+"/status"))[1])
	require.NoError(t, err)
	t.Logf("peak: %d MB", peak>>10)
	require.Less(t, peak>>10, 80)
	rig.Until(t, "every descriptor's release", func() bool { return descriptors() <= before+10 }) // the reader keeps a few for a while
}
