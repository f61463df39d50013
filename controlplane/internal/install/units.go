package install

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/layout"
)

const systemdFolder = "/etc/systemd/system"

// disableUnits stops and disables the units that are linked from this install, and no others.
func disableUnits(root layout.Root) error {
	var links, units []string
	resolved, _ := filepath.EvalSymlinks(string(root))
	_ = filepath.WalkDir(systemdFolder, func(path string, _ fs.DirEntry, _ error) error {
		target, _ := os.Readlink(path)
		if folder := filepath.Dir(target); folder == root.Path(layout.Units) || folder == filepath.Join(resolved, layout.Units) {
			if links = append(links, path); !slices.Contains(units, filepath.Base(path)) {
				units = append(units, filepath.Base(path))
			}
		}
		return nil
	})
	if len(units) == 0 {
		return nil
	}
	// After a bare rm -rf the links dangle, and systemd may not know the units any more.
	for _, unit := range units {
		if err := systemctl("stop", unit); err != nil && root.Has(filepath.Join(layout.Units, unit)) {
			return err
		}
	}
	for _, link := range links {
		if err := os.Remove(link); err != nil {
			return err
		}
	}
	return systemctl("daemon-reload")
}

// systemctl does nothing unless systemd is running, which it tells as sd_booted(3) does.
func systemctl(args ...string) error {
	if _, err := os.Stat("/run/systemd/system"); err != nil {
		return nil
	}
	if output, err := exec.Command("systemctl", args...).CombinedOutput(); err != nil {
		return fmt.Errorf("systemctl %s: %w: %s", strings.Join(args, " "), err, output)
	}
	return nil
}
