package folders

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/e2e/rig"
)

func replace(path, content string) error {
	return errors.Join(os.WriteFile(path+".next", []byte(content), 0o644), os.Chown(path+".next", agentID, agentID), os.Rename(path+".next", path))
}

// meanwhile has the host do something again and again, until the test ends.
func meanwhile(t *testing.T, change func()) {
	var host sync.WaitGroup
	host.Go(func() {
		for t.Context().Err() == nil {
			change()
		}
	})
	t.Cleanup(host.Wait)
}

func TestAFileThatIsReplacedAgainAndAgainAlwaysOpens(t *testing.T) {
	t.Parallel()
	s := newScene(t).start()
	quote := s.plant(s.guarded+"/quote", "x\n")
	meanwhile(t, func() { _ = replace(quote, "x\n") })
	s.sh(s.guarded, `for n in {1..1000}; do read -r line <quote; [ "$line" = x ]; echo y >>quote; done; for n in {1..500}; do : >quote; done`)
}

func TestAFileThatComesAndGoesAlwaysOpensForWriting(t *testing.T) {
	t.Parallel()
	s := newScene(t).start()
	flag, spare := s.guarded+"/flag", s.plant(s.guarded+"/spare", "")
	meanwhile(t, func() { _, _ = os.Link(spare, flag), os.Remove(flag) })
	s.sh(s.guarded, `for n in {1..2000}; do : >>flag; done`)
}

func TestAnOpeningAfterAReplacementGetsTheNewFile(t *testing.T) {
	t.Parallel()
	s := newScene(t).start()
	counter := s.guarded + "/counter"
	for n := range 20 {
		require.NoError(t, replace(counter, fmt.Sprint(n)))
		if n%5 == 0 {
			s.ok(Call{Verb: "list", Path: s.guarded})
		}
		require.Equal(t, fmt.Sprint(n), s.ok(Call{Verb: "read", Path: counter}).Text)
	}
}

func TestAChangeByNameSparesTheOpenFileThatHadThatName(t *testing.T) {
	t.Parallel()
	s := newScene(t).start()
	for n, c := range []Call{{Verb: "write", Flags: unix.O_WRONLY | unix.O_APPEND, Text: "!"}, {Verb: "nothing", Flags: unix.O_WRONLY | unix.O_TRUNC}, {Verb: "truncate"}} {
		c.Path = s.plant(fmt.Sprint(s.guarded, "/log", n), "yesterday")
		held := s.ok(Call{Verb: "open", Path: c.Path}).FD
		require.NoError(t, os.Rename(c.Path, c.Path+".1"))
		s.plant(c.Path, "today")
		s.ok(c)
		require.Equal(t, "yesterday", rig.Read(t, c.Path+".1"), "%+v", c)
		require.NotEqual(t, "today", rig.Read(t, c.Path), "%+v", c)
		require.Equal(t, "yesterday", s.ok(Call{Verb: "read", Path: fmt.Sprint("/proc/self/fd/", held)}).Text)
	}
}

func TestASymlinkThatGetsTheLastOnesInodeLeadsToItsOwnTarget(t *testing.T) {
	t.Parallel()
	rig.NeedRoot(t)
	rig.NeedTool(t, "mkfs.ext4")
	image, top := rig.TempDir(t)+"/disk", rig.TempDir(t)
	rig.Run(t, "sh", "-ec", `mkfs.ext4 -q -I 128 "$0" 8M; mount -o loop "$0" "$1"`, image, top).OK() // too small for a birth time
	t.Cleanup(func() { require.NoError(t, unix.Unmount(top, unix.MNT_DETACH)) })
	s := newSceneIn(t, top).start()
	for _, target := range []string{"a", "b"} {
		s.plant(s.guarded+"/"+target, target)
	}
	for _, target := range []string{"a", "b"} {
		_ = os.Remove(s.guarded + "/current")
		require.NoError(t, os.Symlink(target, s.guarded+"/current"))
		time.Sleep(time.Second)
		require.Equal(t, target, s.ok(Call{Verb: "read", Path: s.guarded + "/current"}).Text)
	}
}
