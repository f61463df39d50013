package install

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/appendonly"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/audit"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/durable"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/layout"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/store"
)

const savedLogInfix = "-audit-"

// Uninstall stops the agent, saves the log beside the root, and removes the install. It returns
// where the log is. The log goes last, so that a rerun knows what is left for an install.
func Uninstall(root layout.Root, linkFolder string) (savedLog string, err error) {
	if err := root.RequireReadable(); err == nil {
		if _, err := store.Stop(root, "uninstall"); err != nil {
			return "", fmt.Errorf("NOT STOPPED: %w", err)
		}
	} else if savedLog = logOfFinished(root); savedLog == "" && !root.Has(layout.Log) {
		return "", err
	}
	if err := disableUnits(root); err != nil {
		return "", err
	}
	for _, folder := range append(filepath.SplitList(os.Getenv("PATH")), "/usr/local/sbin", linkFolder) {
		if folder != "" && isOurLink(root, folder) {
			if err := os.Remove(linkIn(folder)); err != nil {
				return "", err
			}
		}
	}
	if !isMissing(root, layout.Log) {
		if savedLog, err = saveLog(root); err != nil {
			return "", fmt.Errorf("the audit log could not be saved, so nothing was removed: %w", err)
		}
	}
	return savedLog, removeAll(root)
}

// logOfFinished finds the log that an earlier uninstall saved, if at most empty folders are left.
func logOfFinished(root layout.Root) (savedLog string) {
	entries, _ := os.ReadDir(string(root))
	inAudit, _ := os.ReadDir(root.Path(layout.Audit))
	if len(inAudit) > 0 || len(entries) > 1 || len(entries) == 1 && entries[0].Name() != layout.Audit {
		return ""
	}
	beside, _ := os.ReadDir(filepath.Dir(string(root)))
	for _, entry := range beside {
		if path := filepath.Join(filepath.Dir(string(root)), entry.Name()); strings.HasPrefix(path, string(root)+savedLogInfix) {
			savedLog = path
		}
	}
	return savedLog
}

func saveLog(root layout.Root) (string, error) {
	lock, _ := store.TakeLock(root, store.Patience) // what rm -rf left has no state/ to lock
	defer lock.Release()
	journal := store.OpenJournal(root, root.Reader().State())
	journal.Note(audit.WhatUninstall, journal.InstalledVersion(), audit.NoValue, "uninstalled")
	_ = journal.Commit(audit.AppendUnsealed) // a log that takes no more records must still be saved
	log, err := os.OpenFile(root.Path(layout.Log), os.O_RDONLY|unix.O_NOFOLLOW, 0)
	if err != nil {
		return "", err
	}
	defer func() { _ = log.Close() }()
	saved, err := os.CreateTemp(filepath.Dir(string(root)), filepath.Base(string(root))+savedLogInfix+time.Now().UTC().Format("20060102T150405Z")+"-*.log")
	if err != nil {
		return "", err
	}
	_, err = io.Copy(saved, log)
	if err = errors.Join(err, saved.Sync(), saved.Close(), durable.Sync(filepath.Dir(string(root)))); err != nil {
		_ = os.Remove(saved.Name())
	}
	return saved.Name(), err
}

func removeAll(root layout.Root) error {
	resolved, err := filepath.EvalSymlinks(string(root))
	if errors.Is(err, fs.ErrNotExist) {
		return os.RemoveAll(string(root)) // at most a dangling link
	} else if err != nil {
		return err
	}
	marker, err := root.Reader().MarkerPath()
	if err != nil {
		return err
	}
	if err := removeAllBut(resolved, layout.Audit); err != nil {
		return err
	}
	log := root.Path(layout.Log)
	if err := removeAllBut(filepath.Dir(log), filepath.Base(log)); err != nil {
		return err
	}
	if appendonly.IsSet(log) {
		if err := appendonly.Set(log, false); err != nil {
			return err
		}
	}
	_ = os.RemoveAll(marker) // with the state gone, it adds nothing
	_ = os.Remove(filepath.Dir(marker))
	if err := os.RemoveAll(resolved); err != nil && !errors.Is(err, unix.EBUSY) { // a mount point stays, empty
		return err
	}
	if resolved != string(root) {
		if info, err := os.Lstat(string(root)); err == nil && info.Mode().Type() == fs.ModeSymlink {
			return os.Remove(string(root))
		}
	}
	return nil
}

func removeAllBut(folder, kept string) error {
	entries, err := os.ReadDir(folder)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, entry := range entries {
		if entry.Name() != kept {
			err = cmp.Or(err, os.RemoveAll(filepath.Join(folder, entry.Name())))
		}
	}
	return err
}
