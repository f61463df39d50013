package folders

import (
	"fmt"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/e2e/rig"
)

func TestNothingMovesOrLinksAcrossAnEdge(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	folders := []string{s.guarded, s.addOnly, s.scratch, s.entry("add_only", "guarded/ticks"), s.entry("scratch", "guarded/build"), s.entry("guarded", "scratch/kept")}
	s.start()
	for _, from := range folders {
		file := s.plant(from+"/file", "old")
		for _, to := range folders {
			for _, verb := range []string{"link", "rename"} {
				if to != from {
					s.fails(unix.EXDEV, Call{Verb: verb, Path: file, To: to + "/moved"})
				}
			}
		}
		s.ok(Call{Verb: "link", Path: file, To: from + "/linked"})
	}
	s.gates(true, false)
	require.Contains(t, s.sh(s.guarded, "! mv file ../scratch/copy"), "Operation not permitted")
	require.Equal(t, "oldold", rig.Read(t, s.guarded+"/file")+rig.Read(t, s.scratch+"/copy"))
}

func TestTheInnermostEntryWinsAndStaysWhereItIs(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	ticks, build, private := s.entry("add_only", "guarded/a/b/ticks"), s.entry("scratch", "guarded/a/build"), s.entry("hidden", "guarded/a/b/private")
	s.plant(ticks+"/old", "old")
	s.plant(private+"/secret", "secret")
	s.plantFolder(s.guarded + "/plain")
	s.start()
	for _, above := range []string{"/a", "/a/b"} {
		s.fails(unix.EPERM, Call{Verb: "rename", Path: above, To: "/away"}.in(s.guarded))
		s.fails(unix.EPERM, Call{Verb: "rename", Path: "/plain", To: above}.in(s.guarded))
	}
	s.fails(unix.EBUSY, Call{Verb: "rename", Path: ticks, To: ticks + "2"})
	s.ok(Call{Verb: "rename", Path: "/plain", To: "/away"}.in(s.guarded))

	// A lookup that fails would make the kernel detach the mounts below that name.
	s.sh(s.guarded, "chmod 0 a; sleep 1.1; ls a/b/ticks a/b/private a/build || true; chmod 755 a")
	s.gates(true, false)
	s.fails(unix.EPERM, Call{Verb: "truncate", Path: ticks + "/old"})
	s.ok(Call{Verb: "mkdir", Path: ticks + "/new"})
	s.fails(unix.ENOENT, Call{Verb: "read", Path: private + "/secret"})
	s.gates(false, false)
	s.ok(Call{Verb: "mkdir", Path: build + "/new"})

	// A listed folder that leaves its path ends the run at any moment, so mounts keep the host's paths as they were.
	rig.Run(t, "sh", "-ec", `cd "$0"; for name in ticks private; do mkdir "$1/$name"; mount --bind $name "$1/$name"; done
		mount --rbind "$1" "$0"; mv private ../../renamed`, s.guarded+"/a/b", rig.Mount(t, "tmpfs", "")).OK()
	defer func() { require.NoError(t, unix.Unmount(s.guarded+"/a/b", unix.MNT_DETACH)) }()
	s.fails(unix.EACCES, Call{Verb: "read", Path: s.guarded + "/renamed/secret"})
}

func TestNothingIsFollowedOutOfTheFolder(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	outside := s.top + "/outside"
	s.plant(outside+"/file", "outside")
	s.plant(s.addOnly+"/old", "old")
	s.start()
	s.gates(true, false)
	s.ok(Call{Verb: "symlink", Path: s.guarded + "/link", Text: s.addOnly + "/old"})
	s.fails(unix.EPERM, Call{Verb: "truncate", Path: s.guarded + "/link"})
	s.ok(Call{Verb: "symlink", Path: s.scratch + "/link", Text: s.addOnly + "/old"})
	s.fails(unix.EPERM, Call{Verb: "truncate", Path: s.scratch + "/link"})

	// The host swaps names for symlinks while the kernel still believes in them.
	s.gates(true, true)
	for n, c := range []Call{{Verb: "truncate", Path: "/file"}, {Verb: "chmod", Path: "/file"}, {Verb: "remove", Path: "/file"}, {Verb: "mkdir", Path: "/new"}} {
		folder := fmt.Sprint(s.guarded, "/", n)
		s.plant(folder+"/file", "inside")
		s.ok(Call{Verb: "open", Path: folder})
		s.ok(Call{Verb: "read", Path: folder + "/file"})
		moved := fmt.Sprint(outside, "/", n)
		require.NoError(t, os.Rename(folder, moved))
		require.NoError(t, os.Symlink(moved, folder))
		before := tree(t, outside)
		rig.Until(t, "the file's release", func() bool { return !s.serverHolds(moved + "/file") })
		require.NotZero(t, s.try(c.in(folder)).Errno, "%+v", c)
		require.Equal(t, before, tree(t, outside))
	}
}

func (s *scene) serverHolds(path string) bool {
	file, err := os.Stat(path)
	require.NoError(s.T, err)
	folder := s.server() + "/fd/"
	descriptors, err := os.ReadDir(folder)
	require.NoError(s.T, err)
	for _, descriptor := range descriptors {
		if held, err := os.Stat(folder + descriptor.Name()); err == nil && os.SameFile(held, file) {
			return true
		}
	}
	return false
}

func TestPathsStayRightAfterRenames(t *testing.T) {
	t.Parallel()
	s := newScene(t).start()
	require.Equal(t, s.guarded+"/c/b\none two three\none two three\n", s.sh(s.guarded, `
		mkdir -p a/b; cd a/b; echo -n one > file; exec 3>>file
		mv ../../a ../../c; pwd -P
		echo -n ' two' >> file; ln file twin; rm file; echo ' three' >&3
		cat twin; rm twin; cat /proc/self/fd/3`))
}
