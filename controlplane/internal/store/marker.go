package store

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/audit"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/durable"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/layout"
)

// A marker is a folder in /run. Each stop adds a note to it, named after its uptime and holding
// its record, so that the reason reaches the log later and a resume lifts only earlier stops.

func leaveMarker(root layout.Root, record audit.Record) error {
	marker, err := root.Reader().MarkerPath()
	if err != nil {
		return err
	}
	// A resume, of any install, may be removing the folders just now.
	for range 3 {
		if err = makeMarkerFolders(marker); err != nil {
			continue
		}
		note := filepath.Join(marker, fmt.Sprintf("%019d", int64(controlplane.Uptime())))
		if !errors.Is(os.WriteFile(note, []byte(record.Line()), 0o600), fs.ErrNotExist) {
			return nil // the folder alone is the stop, so a full /run does not matter
		}
		err = errors.New("the stop marker was removed at once")
	}
	return err
}

// makeMarkerFolders refuses a place from which someone else could remove the marker.
func makeMarkerFolders(marker string) error {
	for _, folder := range []string{controlplane.RunFolder, controlplane.MarkerFolder, marker} {
		if err := durable.Mkdir(folder, 0o755); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
		var stat unix.Stat_t
		if err := unix.Stat(folder, &stat); err != nil || stat.Uid != 0 || stat.Mode&0o022 != 0 {
			return fmt.Errorf("%s is not root's alone", folder)
		}
	}
	return nil
}

func markerNotes(root layout.Root) (marker string, notes []os.DirEntry, err error) {
	if marker, err = root.Reader().MarkerPath(); err != nil {
		return "", nil, err
	}
	notes, err = os.ReadDir(marker)
	return marker, notes, err
}

// liftMarker removes the marker, unless a stop has added to it since the resume began.
func liftMarker(root layout.Root, began time.Duration) error {
	marker, notes, err := markerNotes(root)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, note := range notes {
		if at, _ := strconv.ParseInt(note.Name(), 10, 64); int64(began) <= at && at <= int64(controlplane.Uptime()) {
			return errOvertaken
		}
		err = cmp.Or(err, os.Remove(filepath.Join(marker, note.Name())))
	}
	if err = cmp.Or(err, os.Remove(marker)); errors.Is(err, unix.ENOTEMPTY) {
		return errOvertaken
	}
	_ = os.Remove(controlplane.MarkerFolder) // fails while another install has a marker
	return err
}

// MarkerStops yields the path and the record of each note that has not reached the log, oldest first.
func MarkerStops(root layout.Root) iter.Seq2[string, audit.Record] {
	return func(yield func(string, audit.Record) bool) {
		marker, notes, _ := markerNotes(root)
		for _, note := range notes {
			path := filepath.Join(marker, note.Name())
			line, _ := os.ReadFile(path)
			if record, ok := audit.ParseLine(string(line)); ok && !yield(path, record) {
				return
			}
		}
	}
}

// noteMarkerStops carries those records into the log. Each note is emptied once its record is there.
func (j *Journal) noteMarkerStops() {
	for path, record := range MarkerStops(j.root) {
		j.pending, j.carried = append(j.pending, record), append(j.carried, path)
	}
}

// settleMarker puts a stop that so far is only a marker on disk. The caller holds the lock.
func settleMarker(root layout.Root, own ticket) error {
	state := root.Reader().State()
	if state.Marker != controlplane.CauseOn || state.Files[controlplane.EmergencyStop].Raw == controlplane.On {
		return nil
	}
	j := OpenJournal(root, state)
	j.NoteOutside(state)
	if _, err := shut(root, controlplane.All, own); err != nil {
		return fmt.Errorf("the stop in %s cannot be put on disk yet: %w", controlplane.MarkerFolder, err)
	}
	after := root.Reader().State()
	for g := range controlplane.All.Gates {
		j.NoteChange(g, after.Files[g], "the stop marker, put on disk")
	}
	return cmp.Or(syncState(root, controlplane.All), j.Commit(audit.Append))
}
