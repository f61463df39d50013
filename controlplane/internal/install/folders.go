package install

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/audit"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/layout"
)

// makeFolders makes the log early, which marks the folder as ours for a rerun.
func (i *installer) makeFolders() error {
	if err := os.MkdirAll(filepath.Dir(string(i.Root)), 0o755); err != nil {
		return err
	}
	for _, folder := range i.folders {
		path, mode := i.Root.Path(folder), layout.FolderMode(folder)
		err := os.Mkdir(path, mode)
		if i.Changed = i.Changed || err == nil; err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
		if needsMending(i.Root, folder) {
			i.Changed = true
			if err := errors.Join(os.Chown(path, os.Geteuid(), os.Getegid()), os.Chmod(path, mode)); err != nil {
				return err
			}
		}
		if folder == layout.Audit {
			if err := i.protectLog(); err != nil {
				return err
			}
		}
	}
	return nil
}

func (i *installer) protectLog() error {
	path := i.Root.Path(layout.Log)
	if audit.IsAppendOnly(path) {
		return nil
	}
	log, err := os.OpenFile(path, os.O_RDONLY|os.O_CREATE|unix.O_NOFOLLOW|unix.O_NONBLOCK, layout.FileMode(layout.Log))
	if err != nil {
		return err
	}
	// Once +a is set, the owner and the mode are fixed.
	if differs(path, layout.FileMode(layout.Log)) {
		err = errors.Join(log.Chown(os.Geteuid(), os.Getegid()), log.Chmod(layout.FileMode(layout.Log)))
	}
	if err = errors.Join(err, log.Close()); err != nil || os.Geteuid() != 0 {
		return err
	}
	err = audit.SetAppendOnly(path, true)
	if i.Changed = i.Changed || err == nil; i.AllowPlainAudit {
		return nil
	}
	return err
}

func needsMending(root layout.Root, folder string) bool {
	return differs(root.Path(folder), layout.FolderMode(folder))
}

// differs reports whether something exists with another mode, or another owner than the installer.
func differs(path string, mode fs.FileMode) bool {
	var stat unix.Stat_t
	err := unix.Stat(path, &stat)
	ownerFits, modeFits := layout.Fits(&stat, os.Geteuid(), mode)
	return !errors.Is(err, unix.ENOENT) && (!ownerFits || !modeFits)
}
