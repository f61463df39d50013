package store

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"time"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/audit"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/durable"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/layout"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/text"
)

// Outcome is what a command did.
type Outcome struct {
	Before, After *controlplane.State
	Outside       controlplane.Set // changes made by hand, recorded now
	Capped        controlplane.Set // grants that end early, with a gate that they need
	Warnings      []string
	Unrecorded    []string // why a closing, though it holds, is not fully recorded
	ByMarker      bool     // the stop needed a marker
}

func (o *Outcome) miss(err error) {
	if err != nil && !slices.Contains(o.Unrecorded, err.Error()) {
		o.Unrecorded = append(o.Unrecorded, err.Error())
	}
}

func (o *Outcome) warn(warning string) {
	if warning != "" {
		o.Warnings = append(o.Warnings, warning)
	}
}

// explain adds the usual remedy to a lack of permission.
func explain(err error) error {
	if errors.Is(err, fs.ErrPermission) && os.Geteuid() != 0 {
		return layout.ErrNeedsRoot
	}
	return err
}

// checkReason refuses a reason that is too long for an opening.
func checkReason(why string) error {
	if len(why) > audit.MaxReason {
		return fmt.Errorf("the reason has %d bytes; shorten it to %d", len(why), audit.MaxReason)
	}
	return nil
}

func cutReason(why string) string { return text.Cut(why, audit.MaxReason) }

// sweep clears up after crashed writers. The caller holds the lock.
func sweep(root layout.Root) {
	for _, folder := range []string{layout.State, layout.Status, layout.Audit} {
		durable.Sweep(root.Path(folder), time.Minute)
	}
}

// FolderProblem is what keeps all files from being read, or "". A fault is the folder's if it is
// the same for two files.
func FolderProblem(state *controlplane.State) string {
	if problem := state.Files[controlplane.EmergencyStop].Problem; problem == state.Files[controlplane.Global].Problem {
		return problem
	}
	return ""
}
