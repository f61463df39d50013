package profile

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// vetFolders checks the listed folders against this host and the other profiles. It returns
// them, with each other path at which a hidden one can be seen.
func (all *All) vetFolders(p *Profile) (Entries, error) {
	install, err := filepath.EvalSymlinks(string(all.root))
	if err != nil {
		return nil, err
	}
	for _, e := range p.Entries() {
		if err := e.vet(install); err != nil {
			return nil, at(e.key(), err)
		}
	}
	entries, err := p.Entries().withAliases(func(a Access) bool { return a == Hidden }, all.mounts), all.broken
	for _, other := range all.profiles {
		err = cmp.Or(err, entries.respect(other.Name, all.Guards[other.Name]))
	}
	return entries, err
}

// vet refuses symlinks, since an agent that can change one chooses what its next run may write.
func (e Entry) vet(install string) error {
	switch resolved, err := filepath.EvalSymlinks(e.Path); {
	case errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("there is no folder %s; make it, or take it out of the list", e.Path)
	case err != nil:
		return err
	case resolved != e.Path:
		return fmt.Errorf("%s leads through a symlink; if it should be %s, write that", e.Path, resolved)
	}
	if info, err := os.Stat(e.Path); err != nil || !info.IsDir() {
		return fmt.Errorf("%s is not a folder; list the folder that holds it", e.Path)
	}
	if e.Access != Hidden && (Within(install, e.Path) || Within(e.Path, install)) {
		return fmt.Errorf("%s overlaps the install in %s; list only the agent's own folders", e.Path, install)
	}
	return nil
}

// respect refuses entries under which something that a profile guards could be changed more easily.
func (entries Entries) respect(other string, guards Entries) error {
	visible := entries.WithFresh()
	for _, probe := range slices.Concat(guards, entries) {
		if guard, own := guards.At(probe.Path), visible.At(probe.Path); guard.Access.IsGuarded() && own.Access < guard.Access {
			return at(own.key(), fmt.Errorf("through %s the agent could change %s, which %s makes %s; list it as %[4]s or hidden here too",
				own.Path, probe.Path, File(other), guard.Access))
		}
	}
	return nil
}

func (entries Entries) withAliases(wanted func(Access) bool, mounts []*mountinfo.Info) Entries {
	var aliases Entries
	for _, e := range entries {
		if wanted(e.Access) {
			aliases = append(aliases, e.aliases(mounts)...)
		}
	}
	return entries.With(aliases...)
}

// aliases are the other paths at which mounts show the entry, or a part of it.
func (e Entry) aliases(mounts []*mountinfo.Info) (aliases Entries) {
	holder := mountAt(e.Path)
	for _, part := range mounts {
		inside := part.Root // the part's path within its filesystem
		if part.ID == holder {
			inside = rebase(e.Path, part.Mountpoint, part.Root)
		} else if !Within(part.Mountpoint, e.Path) {
			continue
		}
		for _, m := range mounts {
			path := m.Mountpoint
			if Within(inside, m.Root) {
				path = rebase(inside, m.Root, m.Mountpoint)
			} else if !Within(m.Root, inside) {
				continue
			}
			if m.Major == part.Major && m.Minor == part.Minor && !Within(path, e.Path) && mountAt(path) == m.ID {
				aliases = append(aliases, Entry{path, e.Access})
			}
		}
	}
	return aliases
}

func rebase(path, from, to string) string { return filepath.Join(to, path[len(from):]) }

func mountAt(path string) int {
	var stat unix.Statx_t
	if unix.Statx(unix.AT_FDCWD, path, unix.AT_NO_AUTOMOUNT|unix.AT_STATX_DONT_SYNC, unix.STATX_MNT_ID, &stat) != nil {
		return -1
	}
	return int(stat.Mnt_id)
}
