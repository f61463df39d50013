package audit

import (
	"bufio"
	"io"
	"os"
	"strings"
	"time"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/layout"
)

// Filter selects records. Its zero value selects every line.
type Filter struct {
	What, Who    string
	Since, Until time.Time
	Last         int // only the last so many that match, unless 0
}

// Entry is one line of the log. Record is nil unless the line has the seven fields.
type Entry struct {
	*Record
	Line string `json:"line"`
}

func (f Filter) matches(record *Record) bool {
	if record == nil {
		return f == Filter{Last: f.Last}
	}
	what := record.What
	if what == WhatMarker { // it has who stopped and why, which the file's own record then lacks
		what = controlplane.EmergencyStop.File()
	}
	if f.What != "" && f.What != what || f.Who != "" && f.Who != record.Who {
		return false
	}
	if f.Since.IsZero() && f.Until.IsZero() {
		return true
	}
	when, ok := record.Time()
	return ok && !when.Before(f.Since) && (f.Until.IsZero() || !when.After(f.Until))
}

// Search passes on the matching lines, oldest first, in constant memory.
func Search(root layout.Root, filter Filter, take func(Entry) error) error {
	log, size, err := openLog(root, os.O_RDONLY)
	if err != nil {
		return err
	}
	defer func() { _ = log.Close() }()
	var start int64
	var surplus int
	if filter.Last > 0 {
		if start, surplus, err = filter.findTail(log, size); err != nil {
			return err
		}
	}
	return filter.each(log, start, size, func(entry Entry) error {
		if surplus--; surplus >= 0 {
			return nil
		}
		return take(entry)
	})
}

// findTail looks back in growing steps until it has passed enough matches, so its cost depends
// on how far back they lie and not on the size of the log.
func (f Filter) findTail(log io.ReaderAt, size int64) (start int64, surplus int, err error) {
	surplus, start = -f.Last, size
	for step := int64(4096); surplus < 0 && start > 0; step *= 2 {
		end := start
		if start = max(0, end-step); start > 0 {
			// The next step takes the line that this one has cut, and a failed read fails again below.
			cut, _ := bufio.NewReader(io.NewSectionReader(log, start, end-start)).ReadBytes('\n')
			start += int64(len(cut))
		}
		if err = f.each(log, start, end, func(Entry) error { surplus++; return nil }); err != nil {
			return 0, 0, err
		}
	}
	return start, surplus, nil
}

// each passes on an overlong line in pieces.
func (f Filter) each(log io.ReaderAt, start, end int64, take func(Entry) error) error {
	return eachBlock(log, start, end, func(block []byte) error {
		for line := range strings.Lines(string(block)) {
			entry := Entry{Line: strings.TrimSuffix(line, "\n")}
			if record, ok := ParseLine(line); ok {
				entry.Record = &record
			}
			if !f.matches(entry.Record) {
				continue
			} else if err := take(entry); err != nil {
				return err
			}
		}
		return nil
	})
}
