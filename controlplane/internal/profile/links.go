package profile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/text"
)

// links are the files with several names that one search has found, by device.
type links map[uint64]*onDevice

type onDevice struct {
	names      map[uint64][]Entry // by inode; one name for each kind of access
	unsearched error              // about a folder that may hold more
}

// RefuseLinks finds a guarded file with a second name under weaker rules, which the agent's user
// could write. It searches both sides at once, and is done when either has proved to hold no link.
func (g Guards) RefuseLinks(own Entries, uid int) error {
	searching, done := context.WithCancel(context.Background())
	defer done()
	search := func(kinds func(Access) bool, profiles ...Entries) links {
		s := linkSearch{searching, uid, links{}}
		for _, entries := range profiles {
			for _, e := range entries {
				if stat := new(unix.Stat_t); kinds(e.Access) && unix.Lstat(e.Path, stat) == nil {
					s.walk(entries, e, stat.Dev)
				}
			}
		}
		if len(s.found) == 0 {
			done()
		}
		return s.found
	}
	all := slices.Collect(maps.Values(g))
	weakens := func(weak, guard Access) bool { return guard.IsGuarded() && weak < guard }
	weaker := make(chan links)
	go func() {
		weaker <- search(func(a Access) bool {
			return slices.ContainsFunc(slices.Concat(all...), func(guard Entry) bool { return weakens(a, guard.Access) })
		}, own)
	}()
	guarded := search(func(a Access) bool {
		return slices.ContainsFunc(own, func(e Entry) bool { return weakens(e.Access, a) })
	}, all...)
	return (<-weaker).undercut(guarded)
}

func (weaker links) undercut(guarded links) error {
	for device, weak := range weaker {
		strict := guarded[device]
		if strict == nil {
			continue
		}
		for inode, names := range weak.names {
			for _, link := range names {
				if n := slices.IndexFunc(strict.names[inode], func(guard Entry) bool { return link.Access < guard.Access }); n >= 0 {
					return fmt.Errorf("%s is a hard link to %s, which is %s, so the agent could change that under weaker rules; remove the link, or put a copy in its place",
						link.Path, strict.names[inode][n].Path, strict.names[inode][n].Access)
				}
			}
		}
		if err := cmp.Or(weak.unsearched, strict.unsearched); err != nil {
			return err
		}
	}
	return nil
}

type linkSearch struct {
	context.Context
	uid   int
	found links
}

func (s linkSearch) on(device uint64) *onDevice {
	if s.found[device] == nil {
		s.found[device] = &onDevice{names: map[uint64][]Entry{}}
	}
	return s.found[device]
}

// walk leaves out the folders of other entries.
func (s linkSearch) walk(entries Entries, folder Entry, device uint64) {
	file, err := os.OpenFile(folder.Path, os.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
	defer func() { _ = file.Close() }()
	for err == nil && s.Err() == nil {
		var names []string
		names, err = file.Readdirnames(256) // a whole folder can be too large to hold
		for _, name := range names {
			var stat unix.Stat_t
			if failure := unix.Fstatat(int(file.Fd()), name, &stat, unix.AT_SYMLINK_NOFOLLOW); failure != nil {
				s.noteFailure(folder.Path+"/"+name, device, failure)
				continue
			}
			below := Entry{folder.Path + "/" + name, folder.Access}
			writable := int(stat.Uid) == s.uid || stat.Mode&0o022 != 0 // the group's bits show an ACL's too
			switch kind := stat.Mode & unix.S_IFMT; {
			case kind == unix.S_IFDIR && entries.At(below.Path).Path != below.Path:
				s.walk(entries, below, stat.Dev)
			case kind == unix.S_IFREG && stat.Nlink > 1 && writable:
				known := s.on(stat.Dev).names
				if !slices.ContainsFunc(known[stat.Ino], func(e Entry) bool { return e.Access == below.Access }) {
					known[stat.Ino] = append(known[stat.Ino], below)
				}
			}
		}
	}
	s.noteFailure(folder.Path, device, err)
}

// noteFailure passes over the end of a folder, and over what has been removed or replaced meanwhile.
func (s linkSearch) noteFailure(path string, device uint64, err error) {
	if errno, failed := errors.AsType[unix.Errno](err); failed && errno != unix.ENOENT && errno != unix.ENOTDIR && errno != unix.ELOOP {
		s.on(device).unsearched = fmt.Errorf("cannot search %s for hard links into a guarded folder: %w", text.Cut(path, 200), errno)
	}
}
