package confine

import (
	"cmp"
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/account"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/helper"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/profile"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/wall"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/watch"
)

// This file keeps a run in step with a host that changes while it lasts.

const refreshEvery = 2 * time.Second

// holdFolder keeps a folder open for good, so that no other gets its number.
func holdFolder(path string) (helper.HeldFolder, error) {
	var stat unix.Stat_t
	fd, err := unix.Open(path, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err = cmp.Or(err, unix.Fstat(fd, &stat)); err != nil {
		return helper.HeldFolder{}, fmt.Errorf("%s: %w", path, err)
	}
	return helper.HeldFolder{Path: path, Device: stat.Dev, Inode: stat.Ino}, nil
}

// watchFolders ends the run if the host moves or replaces a folder to which it is bound. The wall
// stays on an old guarded or hidden one, so the new one would be unguarded. The network helper
// may read only the old state and settings, so it would refuse everything.
func watchFolders(plan helper.Plan, fail func(error)) error {
	held := plan.Install[:]
	for _, e := range plan.Entries {
		if e.Access != profile.Scratch {
			folder, err := holdFolder(e.Path)
			if err != nil {
				return err
			}
			held = append(held, folder)
		}
	}
	watch.Every(watch.Interval, func() {
		for _, was := range held {
			if is := new(unix.Stat_t); unix.Lstat(was.Path, is) != nil || is.Dev != was.Device || is.Ino != was.Inode {
				fail(fmt.Errorf("%s was moved or replaced on the host", was.Path))
			}
		}
	})
	return nil
}

// onChange returns a function that calls do if a file has changed since do last succeeded.
func onChange(paths []string, stat func(string, *unix.Stat_t) error, do func() error) func() {
	var done string
	return func() {
		var now string
		for _, path := range paths {
			var s unix.Stat_t
			_ = stat(path, &s)
			now += fmt.Sprintln(s.Dev, s.Ino, s.Size, s.Ctim)
		}
		if now != done && do() == nil {
			done = now
		}
	}
}

// keepNameFiles gives the agent its own files for resolving names again, after the host has replaced one.
func keepNameFiles(pid int) {
	agent, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return
	}
	var paths []string
	for _, name := range wall.NameFiles {
		paths = append(paths, "/etc/"+name)
	}
	onThread := account.KeepThread() // a new one for each change would use up those that have priority
	watch.Every(refreshEvery, onChange(paths, unix.Lstat, func() error {
		return onThread(func() error { return wall.RebindNameFiles(agent) })
	}))
}
