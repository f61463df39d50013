package install

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/appendonly"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/layout"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/manifest"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/text"
)

// preflight finds every reason to refuse before anything changes.
func (i *installer) preflight() error {
	if os.Geteuid() != 0 && i.Root == controlplane.DefaultRoot {
		return errors.New("only root can install to " + controlplane.DefaultRoot + "; use sudo, or try it out with --root DIR")
	}
	for _, check := range []func() error{i.checkTarget, i.checkFolders, i.checkAppendOnly, i.checkLink} {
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

func (i *installer) checkFolders() error {
	for _, folder := range i.release.folders[1:] {
		if info, err := os.Lstat(i.Root.Path(folder)); err == nil && !info.IsDir() {
			return fmt.Errorf("%s is a symlink or a file, and must be a folder\nfix: %s  # then put a real folder there", i.Root.Path(folder), i.Root.Ctl("stop"))
		}
	}
	now := i.Root.Reader().State()
	if revived := wouldOpen(i.Root, *now) &^ now.Open(); revived != 0 {
		return fmt.Errorf("%s\nMending that would open %s\nfix: %s  # then install again", now.Detail(controlplane.Global), revived, i.Root.Ctl("stop"))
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
	if os.Geteuid() != 0 || i.AllowPlainAudit || appendonly.IsSet(i.Root.Path(layout.Log)) {
		return nil
	}
	folder := i.Root.Path(layout.Audit)
	for _, err := os.Stat(folder); errors.Is(err, fs.ErrNotExist); _, err = os.Stat(folder) {
		folder = filepath.Dir(folder)
	}
	if err := appendonly.Probe(folder); err != nil {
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
