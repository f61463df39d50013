package folders

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/e2e/rig"
)

func TestWhatIsNotListedIsRefusedWithEveryGateOpen(t *testing.T) {
	t.Parallel()
	s := newScene(t).start()
	for _, refused := range []struct {
		Call
		unix.Errno
	}{
		{Call{Verb: "mkfifo", Path: "/fifo"}, unix.EPERM},
		{Call{Verb: "chmod", Path: "/a", At: 0o4755}, unix.EPERM},
		{Call{Verb: "chmod", Path: "/b", At: 0o2755}, unix.EPERM},
		{Call{Verb: "rename", Path: "/a", To: "/b", Flags: unix.RENAME_EXCHANGE}, unix.EINVAL},
		{Call{Verb: "open", Path: "/", Flags: unix.O_TMPFILE | unix.O_RDWR}, unix.EOPNOTSUPP},
		{Call{Verb: "setxattr", Path: "/a", Text: "x"}, unix.EOPNOTSUPP},
		{Call{Verb: "chattr", Path: "/a"}, unix.ENOTTY},
		{Call{Verb: "shared mapping", Path: "/a", Flags: unix.O_RDWR, Text: "x"}, unix.ENODEV},
	} {
		for _, folder := range []string{s.guarded, s.addOnly, s.scratch} {
			s.plant(folder+"/a", "first")
			s.plant(folder+"/b", "second")
			if before := tree(t, folder); folder != s.scratch {
				s.fails(refused.Errno, refused.in(folder))
				require.Equal(t, before, tree(t, folder))
			} else if errno := s.try(refused.in(folder)).Errno; refused.Verb != "setxattr" && refused.Verb != "chattr" { // tmpfs has those two only lately
				require.Zero(t, errno, "%+v", refused.Call)
			}
		}
	}
}

func TestAFileThatReplacesAnOldOneIsOld(t *testing.T) {
	t.Parallel()
	s := newScene(t).start()
	s.plant(s.guarded+"/old", "old")
	s.gates(true, false)
	s.sh(s.guarded, "touch a b new; mv a old; mv b new")
	s.fails(unix.EPERM, Call{Verb: "remove", Path: s.guarded + "/old"})
	s.ok(Call{Verb: "remove", Path: s.guarded + "/new"})
}

func TestAnOldFileCannotBeMadeToPassForSQLites(t *testing.T) {
	t.Parallel()
	s := newScene(t).start()
	s.gates(true, false)
	for _, name := range []string{"/trading-journal", "/trading-wal", "/trading-shm"} {
		diary := s.plant(s.guarded+name, "dear diary")
		s.sh(s.guarded, "touch trading empty unreadable; chmod 200 unreadable; echo dear reader >edited")
		for _, c := range []Call{
			{Verb: "truncate", Path: name}, {Verb: "nothing", Path: name, Flags: unix.O_WRONLY | unix.O_TRUNC}, {Verb: "punch", Path: name, Flags: unix.O_WRONLY},
			{Verb: "write", Path: name, Flags: unix.O_WRONLY, Text: "\x00", At: 7},
			{Verb: "rename", Path: "/empty", To: name}, {Verb: "rename", Path: "/unreadable", To: name}, {Verb: "remove", Path: name},
		} {
			s.fails(unix.EPERM, c.in(s.guarded))
		}
		s.ok(Call{Verb: "write", Path: diary, Flags: unix.O_WRONLY, Text: "RY!", At: 8})
		require.Equal(t, "dear diaRY!", rig.Read(t, diary))
		s.ok(Call{Verb: "rename", Path: s.guarded + "/edited", To: diary})
		s.fails(unix.EPERM, Call{Verb: "truncate", Path: diary})
	}
	s.gates(true, true)
	s.ok(Call{Verb: "truncate", Path: s.guarded + "/trading-journal"})
}

func TestAppendingOpensNoWayToOverwrite(t *testing.T) {
	t.Parallel()
	s := newScene(t).start()
	ticks := s.plant(s.addOnly+"/ticks", "old")
	s.gates(true, false)
	fd := s.ok(Call{Verb: "open", Path: ticks, Flags: unix.O_WRONLY | unix.O_APPEND}).FD
	s.ok(Call{Verb: "write", FD: fd, Text: " 1"})
	s.ok(Call{Verb: "setfl", FD: fd})
	s.fails(unix.EPERM, Call{Verb: "write", FD: fd, Text: "X"})

	// Neither a name nor a file is new because the agent once believed it to be free.
	late := s.addOnly + "/late"
	s.fails(unix.ENOENT, Call{Verb: "stat", Path: late})
	s.plant(late, "the host's")
	s.fails(unix.EPERM, Call{Verb: "nothing", Path: late, Flags: unix.O_WRONLY | unix.O_CREAT | unix.O_TRUNC})
	mine := s.addOnly + "/mine"
	s.ok(Call{Verb: "write", Path: mine, Flags: unix.O_WRONLY | unix.O_CREAT, Text: "new"})
	require.NoError(t, os.Rename(late, mine))
	s.fails(unix.EPERM, Call{Verb: "remove", Path: mine})
	s.fails(unix.EPERM, Call{Verb: "truncate", Path: mine})
	require.Equal(t, "the host's", rig.Read(t, mine))

	s.gates(true, true)
	s.ok(Call{Verb: "write", FD: fd, Text: "O"})
	require.Equal(t, "Old 1", rig.Read(t, ticks))
}
