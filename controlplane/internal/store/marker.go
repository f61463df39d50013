package store

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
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
	record.What, record.New = audit.WhatMarker, controlplane.On.String()
	marker, err := root.Reader().MarkerPath()
	// A resume, of any install, may be removing the folders just now.
	for try := 0; try < 3 && marker != ""; try++ {
		if err = makeRunFolder(marker); err != nil {
			continue
		}
		note := filepath.Join(marker, fmt.Sprintf("%019d", int64(controlplane.Uptime())))
		if err = os.WriteFile(note, []byte(record.Line()), 0o600); !errors.Is(err, fs.ErrNotExist) {
			return nil // the folder alone is the stop, so a full /run does not matter
		}
	}
	return fmt.Errorf("%w: %w", ErrNoMarker, err)
}

// makeRunFolder refuses a place from which someone else could remove it.
func makeRunFolder(path string) error {
	for _, folder := range []string{controlplane.RunFolder, filepath.Dir(path), path} {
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

// liftMarker removes the marker, unless a stop has added to it since the resume began.
func liftMarker(root layout.Root, began time.Duration) error {
	marker, err := root.Reader().MarkerPath()
	if err != nil {
		return err
	}
	notes, err := os.ReadDir(marker)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, note := range notes {
		if at, _ := strconv.ParseInt(note.Name(), 10, 64); int64(began) <= at && at <= int64(controlplane.Uptime()) {
			return ErrOvertaken
		}
		err = cmp.Or(err, os.Remove(filepath.Join(marker, note.Name())))
	}
	if err = cmp.Or(err, os.Remove(marker)); errors.Is(err, unix.ENOTEMPTY) {
		return ErrOvertaken
	}
	_ = os.Remove(controlplane.MarkerFolder) // fails while another install has a marker
	return err
}

// settleMarker puts a stop that so far is only a marker on disk. The caller holds the lock, and catches up next.
func (c *command) settleMarker() error {
	if state := c.Root.Reader().State(); state.Marker != controlplane.CauseOn || !notClosed(state).Has(controlplane.EmergencyStop) {
		return nil
	}
	if _, err := c.closeForGood(controlplane.All, c.author(audit.WhySettled)); err != nil {
		return fmt.Errorf("the stop in %s cannot be put on disk yet: %w", controlplane.MarkerFolder, err)
	}
	return syncState(c.Root, controlplane.All)
}
