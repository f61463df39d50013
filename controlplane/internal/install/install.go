package install

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/audit"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/doctor"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/durable"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/journal"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/layout"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/status"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/store"
)

// Options say what to install where.
type Options struct {
	Root            layout.Root
	Source          string // the unpacked tarball
	Link            string // a folder that gets a link to controlctl, if set
	AllowPlainAudit bool
}

// Result is what an install did.
type Result struct {
	Changed  bool
	Warning  string
	Findings string // what is wrong but is not the installer's to mend
}

type installer struct {
	Options
	Result
	release
	adopted bool
}

// Install can be cut off anywhere: each step is whole, and a rerun does the steps that are left.
func Install(options Options) (Result, error) {
	i := installer{Options: options}
	var err error
	if i.release, err = loadRelease(i.Source); err != nil {
		return Result{}, fmt.Errorf("%w\nNothing was installed. Unpack the tarball afresh, and run its deploy_control_plane.sh", err)
	}
	if err := i.preflight(); err != nil {
		return Result{}, fmt.Errorf("%w\nNothing was installed", err)
	}
	defer unix.Umask(unix.Umask(0o022))
	if err := i.run(); err != nil {
		return Result{}, fmt.Errorf("%w\nThe gates are as they were. Run the installer again to finish", err)
	}
	exam := doctor.Exam{Root: i.Root, PlainAudit: i.AllowPlainAudit}
	exam.Permissions(i.shipped)
	i.Findings = exam.Findings()
	return i.Result, nil
}

func (i *installer) run() (err error) {
	i.adopted = i.Root.IsInstall()
	if err := i.makeFolders(); err != nil {
		return err
	}
	lock, err := store.TakeLock(i.Root, store.Patience)
	if err != nil {
		return err
	}
	defer func() { _ = lock.Close() }()
	earlier, err := installedFiles(i.Root)
	if err != nil {
		return err
	}
	defer func() {
		if err != nil {
			i.sweep()
		}
	}()
	staged, err := i.stageFiles()
	if err != nil {
		return err
	}
	missing := i.missingState()
	if i.Changed = i.Changed || len(staged) > 0 || missing != 0; i.Changed {
		if err := i.record(missing); err != nil {
			return err
		}
		if err := i.commit(staged, earlier); err != nil {
			j := journal.Open(i.Root, audit.Who())
			j.Event(audit.WhatInstall, controlplane.Version, "incomplete", "install failed: "+err.Error())
			_ = j.Commit(audit.Append) // the error that counts is the first
			return err
		}
	}
	if i.Link != "" && !i.Root.IsLinkedIn(i.Link) {
		i.Changed, err = true, os.Symlink(i.Root.Path(layout.Controlctl), layout.LinkIn(i.Link))
	}
	return cmp.Or(err, status.WriteProjection(i.Root))
}

// isMissing does not take a failure to look for absence.
func isMissing(root layout.Root, name string) bool {
	_, err := os.Lstat(root.Path(name))
	return errors.Is(err, fs.ErrNotExist)
}

func (i *installer) missingState() (missing controlplane.Set) {
	for g := range controlplane.All.Gates {
		if isMissing(i.Root, layout.StateFile(g)) {
			missing |= controlplane.SetOf(g)
		}
	}
	return missing
}

// record creates the missing state files, closed, and puts the install in the log. It comes
// before controlctl is in place, because only an install without controlctl starts a chain.
func (i *installer) record(missing controlplane.Set) error {
	j := journal.Open(i.Root, audit.Who())
	if i.adopted && missing != controlplane.All {
		j.CatchUp()
	}
	for g := range missing.Gates {
		if err := createIfMissing(i.Root, layout.StateFile(g), journal.Closed(g).Bytes()); err != nil {
			return err
		}
		if !j.Tells(g, journal.Closed(g)) {
			j.Change(g, journal.Closed(g), "missing, so made anew by the installer")
		}
	}
	starts, err := startsChain(i.Root)
	if err != nil {
		return err
	}
	appendTo, why := audit.Append, "installed over an existing install"
	if starts {
		appendTo, why = audit.Restart, "installed; the audit chain starts here"
		if i.adopted {
			why = "adopted the existing state and log; the audit chain starts here"
		}
	}
	j.Event(audit.WhatInstall, j.InstalledVersion(), controlplane.Version, why)
	err = cmp.Or(durable.Sync(i.Root.Path(layout.State), i.Root.Path(layout.Audit)), j.Commit(appendTo))
	i.Warning = j.Warning
	return err
}

// startsChain is true only for a first install. Elsewhere a new chain would hide a lost head.
func startsChain(root layout.Root) (bool, error) {
	if _, err := audit.Head(root); !errors.Is(err, audit.ErrHeadLost) {
		return false, err
	}
	if _, err := os.Lstat(root.Path(layout.Controlctl)); !errors.Is(err, fs.ErrNotExist) {
		return false, err
	}
	return true, nil
}

// createIfMissing links the file into place, which fails rather than replace one that has just appeared.
func createIfMissing(root layout.Root, name string, content []byte) error {
	staged := durable.StagedName(filepath.Dir(root.Path(name)))
	if err := durable.Create(staged, content, layout.FileMode(name)); err != nil {
		return err
	}
	defer func() { _ = os.Remove(staged) }()
	if err := os.Link(staged, root.Path(name)); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}
