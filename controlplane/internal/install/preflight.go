package install

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/advice"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/audit"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/layout"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/manifest"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/text"
)

// preflight finds every reason to refuse before anything changes.
func (i *installer) preflight() error {
	if os.Geteuid() != 0 && i.Root == controlplane.DefaultRoot {
		return errors.New("only root can install to " + controlplane.DefaultRoot + "; use sudo, or try it out with --root DIR")
	}
	for _, check := range []func() error{i.checkTarget, i.checkPythonReader, i.checkFolders, i.checkAppendOnly, i.checkLink} {
		if err := check(); err != nil {
			return err
		}
	}
	return nil
}

// checkTarget keeps a mistyped --root from turning someone's folder into an install.
func (i *installer) checkTarget() error {
	if strings.HasPrefix(string(i.Root)+"/", i.Source+"/") {
		return fmt.Errorf("%s is inside the unpacked release; choose a folder outside it", i.Root)
	}
	if err := i.Root.RequireReadable(); err == nil || errors.Is(err, layout.ErrNeedsRoot) {
		return err
	}
	if !isRemnant(i.Root) {
		return fmt.Errorf("%s holds other files and is no install; choose an empty or new folder", i.Root)
	}
	return nil
}

// isRemnant reports whether a folder holds no more than rm -rf, or an install or uninstall that
// was cut off early or late, leaves behind.
func isRemnant(root layout.Root) bool {
	entries, err := os.ReadDir(string(root))
	for _, entry := range entries {
		if name := entry.Name(); name != layout.Audit && name != "lost+found" && (name != layout.State || !root.Has(layout.Log)) {
			return false
		}
	}
	return err == nil || errors.Is(err, fs.ErrNotExist)
}

// checkPythonReader refuses the contract's first reader, which would allow past a time limit or a stop marker.
func (i *installer) checkPythonReader() error {
	for _, pattern := range []string{"control_reader.py", "*/control_reader.py"} {
		if found, _ := fs.Glob(os.DirFS(string(i.Root)), pattern); len(found) > 0 {
			path := i.Root.Path(found[0])
			return fmt.Errorf("%s knows neither time limits nor stop markers\nMove it away, install again, and have the agent ask %s instead\nfix: %s",
				path, i.Root.Path("bin/control-reader"),
				advice.Sudo(i.Root, "mv --backup=numbered "+text.ShellWord(path)+" "+text.ShellWord(string(i.Root)+"-control_reader.py")))
		}
	}
	return nil
}

func (i *installer) checkFolders() error {
	for _, folder := range i.folders[1:] {
		if info, err := os.Lstat(i.Root.Path(folder)); err == nil && !info.IsDir() {
			return fmt.Errorf("%s is a symlink or a file, and must be a folder\nfix: %s  # then put a real folder there", i.Root.Path(folder), advice.Ctl(i.Root, "stop"))
		}
	}
	now := i.Root.Reader().State()
	if revived := wouldOpen(i.Root, *now) &^ now.Open(); revived != 0 {
		return fmt.Errorf("%s\nMending that would open %s\nfix: %s  # then install again", now.Detail(controlplane.Global), revived, advice.Ctl(i.Root, "stop"))
	}
	return nil
}

// wouldOpen is what the files would grant if their folders were trusted.
func wouldOpen(root layout.Root, state controlplane.State) controlplane.Set {
	if !needsMending(root, ".") && !needsMending(root, layout.State) {
		return 0
	}
	for g := range controlplane.All.Gates {
		content, err := manifest.Read(root.Path(layout.StateFile(g)))
		if state.Files[g] = controlplane.Parse(g, content); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return controlplane.Positive // it cannot be ruled out
		}
	}
	return state.Open()
}

func (i *installer) checkAppendOnly() error {
	if os.Geteuid() != 0 || i.AllowPlainAudit || audit.IsAppendOnly(i.Root.Path(layout.Log)) {
		return nil
	}
	folder := i.Root.Path(layout.Audit)
	for _, err := os.Stat(folder); errors.Is(err, fs.ErrNotExist); _, err = os.Stat(folder) {
		folder = filepath.Dir(folder)
	}
	if err := audit.ProbeAppendOnly(folder); err != nil {
		return fmt.Errorf("chattr +a is impossible in %s (%w), so the audit log could be cut\n"+
			"Install on the host, on a writable ext4, XFS or btrfs, or accept that with --allow-plain-audit", folder, err)
	}
	return nil
}

func (i *installer) checkLink() error {
	if i.Link == "" {
		return nil
	}
	if info, err := os.Stat(i.Link); err != nil || !info.IsDir() {
		return fmt.Errorf("--link %s is not a folder", text.ShellWord(i.Link))
	}
	if _, err := os.Lstat(layout.LinkIn(i.Link)); err == nil && !i.Root.IsLinkedIn(i.Link) {
		return fmt.Errorf("%s exists and is not a link to this install; remove it or leave --link out", layout.LinkIn(i.Link))
	}
	return nil
}
