package journal

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/audit"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/durable"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/layout"
)

// A closing leaves a note, and whoever holds the lock moves it into the log. A note's name ends
// in its uptime and a random word. It is one of two things:
//
//   - A folder in state/. Its file "by" is a record of who and why, locked while the closing runs.
//     Its folder "state" has the files that the closing swapped out, each in the step that closed it.
//   - A file of records, whose OLD is what the closing found. It is for what could not be swapped,
//     and lies in state/, else in the spare folder or in a stop marker.
const (
	NotePrefix = ".closed-"
	NoteAuthor = "by"

	spareFolder = controlplane.RunFolder + "/notes"
)

// NoteName is a name for a note of this moment.
func NoteName() string {
	return fmt.Sprintf("%s%019d-%s", NotePrefix, int64(controlplane.Uptime()), rand.Text())
}

// SpareFolder takes an install's notes while its disk does not.
func SpareFolder(marker string) string { return filepath.Join(spareFolder, filepath.Base(marker)) }

// SyncNotes is for a closing whose note has to outlast a power cut, since the log did not take it.
func SyncNotes(root layout.Root) {
	for _, below := range []string{"/*/*", "/*", ""} {
		names, _ := fs.Glob(os.DirFS(root.Path(layout.State)), NotePrefix+"*"+below)
		for _, name := range names {
			_ = durable.Sync(root.Path(layout.State + "/" + name)) // the closing reports a failure already
		}
	}
}

type note struct {
	path     string
	uptimeMS int64
	records  []audit.Record
	inMarker bool
	running  bool // its closing may still add to it
	wasTaken bool // a writer has tried to record it before
}

// readNotes returns them oldest first.
func readNotes(root layout.Root, bootID string) (notes []note, err error) {
	folders := []string{root.Path(layout.State)}
	marker, markerErr := root.Reader().MarkerPath()
	if markerErr == nil {
		folders = append(folders, SpareFolder(marker), marker)
	}
	for _, folder := range folders {
		entries, listErr := os.ReadDir(folder)
		err = cmp.Or(err, ignoreMissingOrDenied(listErr))
		for _, entry := range entries {
			name, isNote := strings.CutPrefix(entry.Name(), NotePrefix)
			if !isNote && folder != marker {
				continue
			}
			digits, _, _ := strings.Cut(name, "-")
			uptime, _ := strconv.ParseInt(digits, 10, 64)
			n := note{path: filepath.Join(folder, entry.Name()), uptimeMS: time.Duration(uptime).Milliseconds(), inMarker: folder == marker}
			if readErr := n.read(root); readErr == nil {
				notes = append(notes, n)
			} else {
				err = cmp.Or(err, ignoreMissingOrDenied(readErr))
			}
		}
	}
	order := func(n note) int64 {
		if len(n.records) > 0 && n.records[0].BootID != bootID {
			return math.MinInt64 + n.uptimeMS
		}
		return n.uptimeMS
	}
	slices.SortStableFunc(notes, func(a, b note) int { return cmp.Compare(order(a), order(b)) })
	return notes, err
}

func ignoreMissingOrDenied(err error) error {
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) {
		return nil
	}
	return err
}

// read believes only root and the install's owner, since state/ may have been open to others.
func (n *note) read(root layout.Root) error {
	var stat, install unix.Stat_t
	if err := cmp.Or(unix.Lstat(n.path, &stat), unix.Stat(string(root), &install)); err != nil {
		return err
	} else if stat.Uid != 0 && stat.Uid != install.Uid {
		return fs.ErrPermission
	}
	if n.wasTaken = stat.Mode&unix.S_ISVTX != 0; stat.Mode&unix.S_IFMT != unix.S_IFDIR {
		return n.readRecords(n.path)
	}
	if err := n.readRecords(filepath.Join(n.path, NoteAuthor)); len(n.records) == 0 {
		return ignoreMissingOrDenied(err) // a crash has left nothing of use
	}
	author, swapped := n.records[0], ReadState(layout.Root(n.path))
	if n.records = nil; FolderProblem(swapped) != "" && swapped.Files[controlplane.Global].Fault != controlplane.CauseMissing {
		return fs.ErrPermission // it is a trial's, and the caller is root
	}
	for _, g := range ClosingOrder(controlplane.All) {
		if file := swapped.Files[g]; file.Raw != Closed(g).Raw && file.Fault != controlplane.CauseMissing {
			n.records = append(n.records, Closing(author, g, file, Closed(g)))
		}
	}
	return nil
}

func (n *note) readRecords(path string) error {
	file, err := os.OpenFile(path, os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	n.running = unix.Flock(int(file.Fd()), unix.LOCK_SH|unix.LOCK_NB) != nil
	content, err := io.ReadAll(io.LimitReader(file, 1<<20))
	for line := range strings.Lines(string(content)) {
		if record, ok := audit.ParseLine(line); ok && err == nil {
			n.records = append(n.records, record)
		}
	}
	return err
}

// Closing is a note's record of one file.
func Closing(author audit.Record, g controlplane.Gate, found, left controlplane.File) audit.Record {
	author.What, author.Old, author.New = g.File(), Value(found, author.BootID), Value(left, author.BootID)
	return author
}

// setTaken uses a mode bit, which a full disk has room for.
func (n note) setTaken() {
	if len(n.records) > 0 {
		_ = unix.Chmod(n.path, unix.S_ISVTX|0o700) // at worst the note is recorded twice
	}
}

func (n note) remove() (err error) {
	switch {
	case n.inMarker && len(n.records) == 0: // its stop may be writing it just now
		return nil
	case n.inMarker: // its name still tells a resume when the stop came
		return os.Truncate(n.path, 0)
	case !n.running:
		return os.RemoveAll(n.path)
	}
	for _, record := range n.records {
		err = cmp.Or(err, os.Remove(filepath.Join(n.path, layout.State, record.What)))
	}
	return err
}
