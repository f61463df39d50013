// Package layout is the one table of an install's paths and modes.
package layout

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
)

// Paths below the root.
const (
	Bin          = "bin"
	Controlctl   = "bin/controlctl"
	State        = "state"
	Status       = "status"
	Projection   = "status/latest.txt"
	Audit        = "audit"
	Log          = "audit/control_audit.log"
	Head         = "audit/control_audit.head"
	Etc          = "etc"
	Declarations = "etc/declarations"
	ToolMap      = "etc/tools.toml"
	Share        = "share"
	Units        = "share/systemd"
	Readme       = "README.md"
	Checksums    = "SHA256SUMS"

	// PythonReader is the reader of the contract's Python version.
	PythonReader = "control_reader.py"
)

// Folders are the install's fixed folders, each after its parent.
var Folders = []string{".", Audit, State, Status, Etc, Bin, Share}

// FoldersFor are the fixed folders and those that hold these files, each after its parent.
func FoldersFor(files []string) []string {
	var more []string
	for _, file := range files {
		for folder := filepath.Dir(file); !slices.Contains(Folders, folder); folder = filepath.Dir(folder) {
			more = append(more, folder)
		}
	}
	slices.Sort(more)
	return slices.Concat(Folders, slices.Compact(more))
}

// StateFile is the path of a gate's file below the root.
func StateFile(g controlplane.Gate) string { return State + "/" + g.File() }

// FolderMode is the mode that the contract gives a folder.
func FolderMode(path string) fs.FileMode {
	if path == State || path == Audit {
		return 0o700
	}
	return 0o755
}

// FileMode is the mode that the contract gives a file.
func FileMode(path string) fs.FileMode {
	switch top, _, _ := strings.Cut(path, "/"); top {
	case Bin:
		return 0o755
	case State, Audit:
		return 0o600
	case Etc, Share:
		return 0o644
	default:
		return 0o444
	}
}

// Root is the folder of one install.
type Root string

// Path is the full path of something below the root.
func (r Root) Path(below string) string { return filepath.Join(string(r), below) }

// Reader decides from this install.
func (r Root) Reader() controlplane.Reader { return controlplane.Reader{Root: string(r)} }

// Has reports whether this process can see something at a path below the root.
func (r Root) Has(below string) bool {
	_, err := os.Lstat(r.Path(below))
	return err == nil
}

// IsInstall tells an install, even a damaged one, from a mistyped path. The name of a folder
// is not enough: ~/.local has a bin, a share and a state too.
func (r Root) IsInstall() bool {
	for g := range controlplane.All.Gates {
		if r.Has(StateFile(g)) {
			return true
		}
	}
	return r.Has(Status) && (r.Has(Log) || r.Has(Controlctl) || r.Has(Projection))
}

// ErrNeedsRoot is what a caller gets who cannot see the state.
var ErrNeedsRoot = errors.New("permission denied: only root can read or change the state; repeat the command with sudo")

// RequireReadable refuses a root that would only read as "unknown, so off" to this process,
// while the agent may well be running.
func (r Root) RequireReadable() error {
	if _, err := os.Lstat(r.Path(StateFile(controlplane.EmergencyStop))); errors.Is(err, fs.ErrPermission) {
		return ErrNeedsRoot
	}
	if !r.IsInstall() {
		return errors.New("there is no control plane at " + string(r) + "; check --root")
	}
	return nil
}

// FindPythonReader is the path of the Python version's reader in this install, or "".
func (r Root) FindPythonReader() string {
	candidates := []string{PythonReader}
	entries, _ := os.ReadDir(string(r))
	for _, entry := range entries {
		candidates = append(candidates, entry.Name()+"/"+PythonReader)
	}
	for _, candidate := range candidates {
		if r.Has(candidate) {
			return r.Path(candidate)
		}
	}
	return ""
}
