// Package wall builds a confined agent's view of the host, on the thread that will start it.
package wall

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/profile"
)

// newRoot is where the agent's root is mounted: any folder would do that every host has.
const newRoot = "/proc"

// Wall is what an agent is to see.
type Wall struct {
	Entries profile.Entries
	Bin     string   // our programs, which stay in sight wherever they are
	Network *os.File // a network namespace
	Run     *os.File // a detached mount, for /run
	// Serve starts the server of the guarded folders.
	Serve func([]Folder) error
}

// Folder is a guarded folder as its server needs it.
type Folder struct {
	Path    string
	AddOnly bool
	Pinned  []string // the entries inside it, as relative paths
	Fuse    *os.File `json:"-"` // /dev/fuse, mounted
	Backing *os.File `json:"-"` // the real folder, on a mount that follows no symlink
}

// placement is a mount that is ready for its path.
type placement struct {
	path  string
	mount *os.File
}

// Build needs a locked thread of root's, with a mount namespace of its own. The thread stays behind the wall.
func (w Wall) Build() error {
	sockets, err := UnrefusedSockets()
	if err != nil {
		return err
	}
	if err := cmp.Or(unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""), unix.Unshare(unix.CLONE_NEWIPC), unix.Setns(int(w.Network.Fd()), unix.CLONE_NEWNET)); err != nil {
		return fmt.Errorf("cannot make the agent's namespaces: %w", err)
	}
	_ = w.Network.Close()
	entries := pinAncestors(w.Entries.With(profile.Entry{Path: w.Bin, Access: profile.ReadOnly}).WithFresh())
	placements, err := w.prepare(entries)
	if err != nil {
		return err
	}
	if err := enterReadOnlyHost(); err != nil {
		return err
	}
	for _, p := range placements {
		if above := entries.At(filepath.Dir(p.path)).Access; above == profile.Fresh || above == profile.Hidden {
			err = makeMountPoint(p)
		}
		if err := cmp.Or(err, Attach(p.mount, p.path)); err != nil {
			return err
		}
	}
	return cmp.Or(linkDevices(), bindNameFiles(), cover(sockets), restrictWrites(entries), restrictCalls())
}

// pinAncestors makes a mount point of each scratch folder above an entry, so that none can be renamed.
func pinAncestors(entries profile.Entries) profile.Entries {
	pinned := entries
	for _, e := range entries {
		for folder := filepath.Dir(e.Path); entries.At(folder).Access == profile.Scratch; folder = filepath.Dir(folder) {
			pinned = pinned.With(profile.Entry{Path: folder, Access: profile.Scratch})
		}
	}
	return pinned
}

// prepare takes all that is needed from the host while that is still in sight. The folders' server
// must run before anything is mounted inside one of them.
func (w Wall) prepare(entries profile.Entries) (placements []placement, err error) {
	var folders []Folder
	for _, e := range entries {
		var mount *os.File
		switch e.Access {
		case profile.Scratch:
			mount, err = clone(e.Path, harmless)
		case profile.ReadOnly:
			mount, err = clone(e.Path, readOnly)
		case profile.Hidden:
			mount, err = blank(e.Path)
		case profile.Fresh:
			mount, err = w.fresh(e.Path)
		default:
			folders = append(folders, Folder{Path: e.Path, AddOnly: e.Access == profile.AddOnly, Pinned: inside(e.Path, entries)})
			mount, err = folders[len(folders)-1].open()
		}
		if err != nil {
			return nil, err
		} else if mount != nil {
			placements = append(placements, placement{e.Path, mount})
		}
	}
	devices, err := prepareDevices()
	if err == nil && folders != nil {
		err = w.Serve(folders)
	}
	return append(placements, devices...), err
}

func inside(folder string, entries profile.Entries) (relative []string) {
	for _, e := range entries {
		if e.Path != folder && entries.At(filepath.Dir(e.Path)).Path == folder {
			relative = append(relative, e.Path[len(folder)+1:])
		}
	}
	return relative
}

func (f *Folder) open() (mount *os.File, err error) {
	if f.Backing, err = clone(f.Path, harmless|unix.MOUNT_ATTR_NOSYMFOLLOW); err != nil {
		return nil, err
	}
	fd, err := unix.Open(fuseDevice, unix.O_RDWR|unix.O_CLOEXEC, 0) // os.OpenFile would poll it
	if f.Fuse, err = fileOf(fd, fuseDevice, err); err != nil {
		return nil, err
	}
	return newFilesystem("fuse", harmless, "fd="+strconv.Itoa(fd), "subtype=guarded", "rootmode=40000", "user_id=0", "group_id=0", "allow_other", "max_read=524288")
}

// blank covers a folder, or a file of a hidden folder that is mounted elsewhere.
func blank(path string) (*os.File, error) {
	if info, err := os.Stat(path); err == nil && !info.IsDir() {
		return clone(os.DevNull, readOnly)
	}
	return NewTmpfs("755")
}

// fresh has no mount for a folder that the host lacks, or that is a link to another.
func (w Wall) fresh(path string) (*os.File, error) {
	switch path {
	case "/run":
		return w.Run, nil
	case "/dev":
		return NewTmpfs("755")
	case "/proc":
		return newFilesystem("proc", harmless|unix.MOUNT_ATTR_NOEXEC, "hidepid=ptraceable") // invisible exempts root's group
	}
	if info, err := os.Lstat(path); path != "/dev/shm" && (errors.Is(err, fs.ErrNotExist) || err == nil && !info.IsDir()) {
		return nil, nil
	}
	return NewTmpfs("1777")
}

// enterReadOnlyHost uses chroot, because the kernel then refuses user namespaces. In one of those
// the agent could rename a mount point.
func enterReadOnlyHost() error {
	if err := bind("/", newRoot, readOnly); err != nil {
		return err
	}
	return cmp.Or(unix.Chroot(newRoot), unix.Chdir("/"))
}

func makeMountPoint(p placement) error {
	defer unix.Umask(unix.Umask(0o022))
	var stat unix.Statx_t // without asking a folder's server
	if err := unix.Statx(int(p.mount.Fd()), "", unix.AT_EMPTY_PATH|unix.AT_STATX_DONT_SYNC, unix.STATX_TYPE, &stat); err != nil || stat.Mode&unix.S_IFMT == unix.S_IFDIR {
		return cmp.Or(err, os.MkdirAll(p.path, 0o755))
	}
	return cmp.Or(os.MkdirAll(filepath.Dir(p.path), 0o755), os.WriteFile(p.path, nil, 0))
}
