package profile

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"
)

// Guards has each profile's folders by its name, with the other paths at which mounts show the guarded ones.
type Guards map[string]Entries

// RefuseStreams refuses to hand on a guarded file as a standard stream, which would get past its gates.
// Input is spared, since the wall makes it read-only.
func (g Guards) RefuseStreams() error {
	for fd, stream := range []string{"input", "output", "error"} {
		path, _ := os.Readlink(fmt.Sprint("/proc/self/fd/", fd))
		if flags, _ := unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0); fd == 0 && flags&unix.O_ACCMODE == unix.O_RDONLY {
			continue
		}
		for name, entries := range g {
			if guard := entries.At(path); guard.Access.IsGuarded() {
				return fmt.Errorf("standard %s is %s, which %s makes %s, and the agent could change it with no gate; use a file elsewhere, or a pipe such as: | tee -a FILE",
					stream, path, File(name), guard.Access)
			}
		}
	}
	return nil
}

// Links are the guarded files that have a second name.
type Links map[[2]uint64]Entry // by device and inode

// Links walks the guarded folders that are stricter than some of these entries. It calls step for each name.
func (g Guards) Links(own Entries, step func()) Links {
	links := Links{}
	for _, entries := range g {
		for _, guard := range entries {
			if guard.Access.IsGuarded() && slices.ContainsFunc(own, func(e Entry) bool { return e.Access < guard.Access }) {
				entries.walkLinked(guard.Path, step, func(path string, stat *syscall.Stat_t) {
					if id := [2]uint64{stat.Dev, stat.Ino}; links[id].Access < guard.Access {
						links[id] = Entry{path, guard.Access}
					}
				})
			}
		}
	}
	return links
}

// Refuse finds one of these files in a folder where this user could change it more easily.
func (links Links) Refuse(own Entries, uid int, step func()) (err error) {
	for _, e := range own {
		if len(links) > 0 && e.Access < AddOnly {
			own.walkLinked(e.Path, step, func(path string, stat *syscall.Stat_t) {
				// The group's bits show an ACL's too.
				if guarded := links[[2]uint64{stat.Dev, stat.Ino}]; e.Access < guarded.Access && (int(stat.Uid) == uid || stat.Mode&0o022 != 0) {
					err = fmt.Errorf("%s is a hard link to %s, which is %s, so the agent could change that under weaker rules; remove the link, or put a copy in its place",
						path, guarded.Path, guarded.Access)
				}
			})
		}
	}
	return err
}

// walkLinked visits the files with several names below a folder, but for those of other entries.
func (entries Entries) walkLinked(path string, step func(), visit func(string, *syscall.Stat_t)) {
	folder, err := os.OpenFile(path, os.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
	if err != nil {
		return
	}
	defer func() { _ = folder.Close() }()
	for err == nil {
		var batch []fs.FileInfo
		batch, err = folder.Readdir(256) // a whole folder can be too large to hold
		for _, info := range batch {
			step()
			below, stat := filepath.Join(path, info.Name()), info.Sys().(*syscall.Stat_t)
			if info.Mode().IsRegular() && stat.Nlink > 1 {
				visit(below, stat)
			} else if info.IsDir() && entries.At(below).Path != below {
				entries.walkLinked(below, step, visit)
			}
		}
	}
}
