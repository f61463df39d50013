package folders

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/e2e/rig"
)

func TestAppendsFromBothSidesAllArrive(t *testing.T) {
	t.Parallel()
	s := newScene(t).start()
	s.gates(true, false)
	for _, folder := range []string{s.guarded, s.addOnly} {
		log := s.plant(folder+"/log", "")
		host, err := os.OpenFile(log, os.O_WRONLY|os.O_APPEND, 0)
		require.NoError(t, err)
		fd := s.ok(Call{Verb: "open", Path: log, Flags: unix.O_WRONLY | unix.O_APPEND}).FD
		var want []string
		for n := range unlessShort(1000, 100) {
			want = append(want, fmt.Sprintln("agent", n), fmt.Sprintln("host", n))
			wait := s.begin(Call{Verb: "write", FD: fd, Text: want[2*n]})
			_, err := host.WriteString(want[2*n+1])
			require.NoError(t, err)
			require.Zero(t, wait().Errno)
		}
		require.NoError(t, host.Close())
		require.Equal(t, slices.Sorted(slices.Values(want)), slices.Sorted(strings.Lines(rig.Read(t, log))))
	}
}

func TestAChangeByTheHostShowsWithinASecond(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	for _, name := range []string{"grown", "held", "removed", "replaced", "rewritten", "d/moved"} {
		s.plant(s.guarded+"/"+name, "before")
	}
	require.NoError(t, os.Symlink("grown", s.guarded+"/link"))
	times := []unix.Timespec{{Sec: 1}, {Sec: 1}}
	require.NoError(t, unix.UtimesNano(s.guarded+"/rewritten", times))
	held := Call{Verb: "pread", FD: s.start().ok(Call{Verb: "open", Path: s.guarded + "/held"}).FD}
	look := script(s.guarded, "find . -printf '%p %m %s %l\\n' | sort; grep -r . | sort; cat added removed 2>&1 || true")
	before := s.ok(look).Text
	require.Equal(t, "before", s.ok(held).Text)

	rig.Run(t, "sh", "-ec", `cd "$0"; echo more >> grown; printf BEFORE 1<> held; printf BEFORE 1<> rewritten; rm removed; echo after > added
		echo after > new; mv new replaced; mv d e; chmod 640 grown; ln -sf held link`, s.guarded).OK()
	require.NoError(t, unix.UtimesNano(s.guarded+"/rewritten", times)) // as rsync -t leaves it
	var onHost Outcome
	require.NoError(t, look.do(&onHost))
	time.Sleep(time.Second)
	require.NotEqual(t, before, onHost.Text)
	require.Equal(t, "BEFORE", s.ok(held).Text)
	require.ElementsMatch(t, strings.Split(onHost.Text, "\n"), strings.Split(s.ok(look).Text, "\n"))
}

func TestLocksHoldBetweenBothSides(t *testing.T) {
	t.Parallel()
	for verb, how := range map[string]struct {
		try, wait int64
	}{"flock": {unix.LOCK_EX | unix.LOCK_NB, unix.LOCK_EX}, "lock": {unix.F_OFD_SETLK, unix.F_SETLKW}} {
		t.Run(verb, func(t *testing.T) {
			t.Parallel()
			s := newScene(t).start()
			path := s.plant(s.guarded+"/file", "before")
			hostTries := func() error { return Call{Verb: verb, Path: path, Flags: unix.O_RDWR, At: how.try}.do(nil) }
			var host Outcome
			require.NoError(t, Call{Verb: "open", Path: path, Flags: unix.O_RDWR}.do(&host))
			require.NoError(t, Call{Verb: verb, FD: host.FD, At: how.try}.do(nil))
			fd := s.ok(Call{Verb: "open", Path: path, Flags: unix.O_RDWR}).FD
			s.fails(unix.EAGAIN, Call{Verb: verb, FD: fd, At: how.try})

			// A wait holds up no other call, yields to a signal, and is not taken for a stuck server.
			wait := s.begin(Call{Verb: verb, FD: fd, At: how.wait})
			require.Equal(t, "124\n", s.sh(s.guarded, "timeout 2.5 flock file sleep 9 || echo $?"))
			s.ok(Call{Verb: "nothing", Path: path, Flags: unix.O_RDWR}) // this close must not undo the lock to come
			s.plant(path, "the host was here")
			require.NoError(t, unix.Close(host.FD))
			require.Zero(t, wait().Errno)
			require.ErrorIs(t, hostTries(), unix.EAGAIN)
			require.Equal(t, "100644 17", s.ok(Call{Verb: "stat", Path: path}).Text)

			if verb == "lock" { // it ends with any close by its process
				s.ok(Call{Verb: "nothing", Path: path})
			} else {
				s.ok(Call{Verb: "close", FD: fd})
			}
			rig.Until(t, "the lock's end", func() bool { return hostTries() == nil })
		})
	}
}

func TestALockRenewsWhatAnotherOpeningReads(t *testing.T) {
	t.Parallel()
	s := newScene(t).start()
	path, times := s.plant(s.guarded+"/file", "before"), []unix.Timespec{{Sec: 1}, {Sec: 1}}
	require.NoError(t, unix.UtimesNano(path, times))
	locker := s.ok(Call{Verb: "open", Path: path, Flags: unix.O_RDWR}).FD
	read := Call{Verb: "pread", FD: s.ok(Call{Verb: "open", Path: path}).FD}
	require.Equal(t, "before", s.ok(read).Text)
	require.NoError(t, unix.UtimesNano(s.plant(path, "BEFORE"), times))
	s.ok(Call{Verb: "lock", FD: locker, At: unix.F_SETLK})
	require.Equal(t, "BEFORE", s.ok(read).Text)
}

func TestAListingIsRenewedWhileItsFilesAreLookedUp(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	folder, times := s.guarded+"/d", []unix.Timespec{{Sec: 1}, {Sec: 1}}
	for _, name := range []string{"/a", "/b", "/c", "/d", "/e"} {
		s.plant(folder+name, "")
	}
	require.NoError(t, unix.UtimesNano(folder, times))
	s.start().ok(Call{Verb: "list", Path: folder})
	s.plant(folder+"/f", "")
	require.NoError(t, unix.UtimesNano(folder, times))
	time.Sleep(time.Second)
	require.Equal(t, "a b c d e f\n", s.sh(folder, "stat a b c d e >/dev/null; echo *"))
}

func TestADefaultACLOutranksTheUmask(t *testing.T) {
	t.Parallel()
	s := newScene(t).start()
	s.plantFolder(s.guarded + "/shared")
	// Version 2; then the owner, the group and others, with rwx, rwx and nothing.
	const acl = "\x02\x00\x00\x00" + "\x01\x00\x07\x00\xff\xff\xff\xff" + "\x04\x00\x07\x00\xff\xff\xff\xff" + "\x20\x00\x00\x00\xff\xff\xff\xff"
	require.NoError(t, unix.Setxattr(s.guarded+"/shared", "system.posix_acl_default", []byte(acl), 0))
	require.Equal(t, "644\n700\n660\n770\n", s.sh(s.guarded, "umask 022; touch a shared/a; umask 077; mkdir d shared/d; stat -c %a a d shared/a shared/d"))
}
