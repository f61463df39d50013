package profile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/text"
)

const (
	// maxDepth bounds the descriptors and the stack, since the agent shapes these folders.
	maxDepth  = 1000
	anyDevice = 0
)

var errTooDeep = errors.New("it lies more than 1,000 folders deep")

type fileID struct{ device, inode uint64 }

// name is a file's place. Only those that are reported get a path.
type name struct {
	above  *name
	base   string
	depth  int
	access Access
}

func (n *name) path() string {
	if n.above == nil {
		return n.base
	}
	return n.above.path() + "/" + n.base
}

// search finds the files that have several names, and that one user could write.
type search struct {
	context.Context
	uid    int
	listed map[fileID]bool // the folders of the profile at hand, by whatever path they are reached

	linked     map[fileID]*name
	unsearched map[uint64]error // by device
	devices    map[uint64]bool  // of both
}

func newSearch(ctx context.Context, uid int) *search {
	return &search{Context: ctx, uid: uid, linked: map[fileID]*name{}, unsearched: map[uint64]error{}, devices: map[uint64]bool{}}
}

// run goes through the wanted entries, but not through other entries inside them.
func (s *search) run(wanted func(Access) bool, profiles ...Entries) *search {
	for _, entries := range profiles {
		s.listed = map[fileID]bool{}
		for _, e := range entries {
			s.listed[idOf(unix.AT_FDCWD, e.Path, unix.STATX_INO)] = true
		}
		for _, e := range entries {
			if wanted(e.Access) {
				s.visit(unix.AT_FDCWD, name{base: e.Path, access: e.Access})
			}
		}
	}
	return s
}

// idOf asks no server, so it does not hang. With no mask, even another user's FUSE mount tells its device.
func idOf(folder int, base string, mask int) fileID {
	var stat unix.Statx_t
	_ = unix.Statx(folder, base, unix.AT_SYMLINK_NOFOLLOW|unix.AT_NO_AUTOMOUNT|unix.AT_STATX_DONT_SYNC, mask, &stat)
	return fileID{unix.Mkdev(stat.Dev_major, stat.Dev_minor), stat.Ino}
}

func (s *search) visit(folder int, n name) {
	var stat unix.Stat_t
	err := unix.Fstatat(folder, n.base, &stat, unix.AT_SYMLINK_NOFOLLOW)
	id, writable := fileID{stat.Dev, stat.Ino}, int(stat.Uid) == s.uid || stat.Mode&0o022 != 0 // the group's bits show an ACL's too
	switch kind := stat.Mode & unix.S_IFMT; {
	case kind == unix.S_IFREG && stat.Nlink > 1 && writable:
		s.linked[id], s.devices[id.device] = new(n), true
	case kind == unix.S_IFDIR && (n.above == nil || !s.listed[id]):
		err = s.enter(folder, new(n))
	}
	// What has been removed or replaced meanwhile holds no link.
	if err != nil && !slices.Contains([]error{io.EOF, unix.ENOENT, unix.ENOTDIR, unix.ELOOP}, cmp.Or(errors.Unwrap(err), err)) {
		device := idOf(folder, n.base, 0).device
		s.unsearched[device], s.devices[device] = fmt.Errorf("cannot search %s for hard links into a guarded folder: %w", text.Cut(new(n).path(), 200), err), true
	}
}

func (s *search) enter(above int, n *name) error {
	if n.depth > maxDepth {
		return errTooDeep
	}
	fd, err := unix.Openat(above, n.base, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	folder := os.NewFile(uintptr(fd), n.base)
	defer func() { _ = folder.Close() }()
	for err == nil && s.Err() == nil {
		var bases []string
		bases, err = folder.Readdirnames(256) // a whole folder can be too large to hold
		for _, base := range bases {
			s.visit(fd, name{n, base, n.depth + 1, n.access})
		}
	}
	return err
}
