package audit

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/layout"
)

// Report is what Verify found.
type Report struct {
	Head     Checkpoint
	Damage   []string // empty if the log verifies
	Unsealed int64    // whole lines after the head
	Torn     bool     // the last line has no end
	Breaks   []Record // accepted damage
}

// Verify checks the log against its head and against checkpoints kept elsewhere. An error means that
// it could not tell.
func Verify(root layout.Root, kept ...Checkpoint) (Report, error) {
	var report Report
	h, err := loadHead(root) // before the log, which a writer may be extending
	headLost := errors.Is(err, ErrHeadLost)
	if headLost {
		h, report.Damage = newHead(), []string{err.Error()}
	} else if err != nil {
		return report, err
	}
	report.Head, report.Breaks = h.Checkpoint, h.Breaks
	log, size, err := openLog(root, os.O_RDONLY)
	if errors.Is(err, fs.ErrNotExist) {
		report.Damage = append(report.Damage, root.Path(layout.Log)+" is missing")
		return report, nil
	} else if err != nil {
		return report, err
	}
	defer func() { _ = log.Close() }()

	w := walk{newHead(), append([]Checkpoint{h.Checkpoint}, kept...), map[int64]point{}}
	w.points[0] = point{hash: sumOf(w.chain)}
	if err := eachBlock(log, 0, size, func(block []byte) error {
		w.take(block)
		h.findBreaks(block)
		return nil
	}); err != nil {
		return report, err
	}
	report.Breaks = h.Breaks
	if !headLost {
		report.Unsealed, report.Damage = max(0, w.Lines-h.Lines), w.check(h.Checkpoint, "the head")
		if report.Damage == nil && w.points[h.Lines].bytes != h.Bytes {
			report.Damage = []string{"the head does not fit the log's length"}
		}
	}
	for _, checkpoint := range kept {
		report.Damage = append(report.Damage, w.check(checkpoint, "the head that you kept")...)
	}
	report.Torn, err = endsInsideLine(log, size)
	return report, err
}

// walk hashes the log once, and notes the hash at each line count that a checkpoint names.
type walk struct {
	*head
	wanted []Checkpoint
	points map[int64]point
}

type point struct {
	hash  string
	bytes int64
}

func (w *walk) take(block []byte) {
	count := int64(bytes.Count(block, newline))
	wanted := slices.ContainsFunc(w.wanted, func(c Checkpoint) bool { return w.Lines < c.Lines && c.Lines <= w.Lines+count })
	if wanted && count > 1 {
		for line := range bytes.Lines(block) {
			w.take(line)
		}
	} else if w.hash(block, count); wanted {
		w.points[w.Lines] = point{sumOf(w.chain), w.Bytes}
	}
}

func (w *walk) check(checkpoint Checkpoint, source string) []string {
	switch {
	case w.Lines < checkpoint.Lines:
		return []string{fmt.Sprintf("the log was cut: it has %d lines, and %s covers %d", w.Lines, source, checkpoint.Lines)}
	case w.points[checkpoint.Lines].hash != checkpoint.Hash:
		return []string{fmt.Sprintf("the log's first %d lines do not match %s: lines were edited, removed or reordered", checkpoint.Lines, source)}
	}
	return nil
}

// findBreaks parses only the rare block that may hold an accepted break.
func (h *head) findBreaks(block []byte) {
	// The search starts at the underscore, which is rare in a log, and so runs at memory speed.
	if !bytes.Contains(block, []byte(WhatAccept[strings.IndexByte(WhatAccept, '_'):]+separator)) {
		return
	}
	for line := range bytes.Lines(block) {
		if record, ok := ParseLine(string(line)); ok && record.What == WhatAccept {
			h.addBreak(record)
		}
	}
}

// Monitor verifies a log for a caller that asks often.
type Monitor struct {
	Root layout.Root

	seen     [2]unix.Timespec
	at       time.Time
	took     time.Duration
	verifies bool
}

// Verifies reads the whole log when it or its head has been touched, and once an hour. However
// long the log is, that takes a hundredth of the time at most.
func (m *Monitor) Verifies() bool {
	var touched [2]unix.Timespec
	for i, name := range []string{layout.Log, layout.Head} {
		var stat unix.Stat_t
		_ = unix.Lstat(m.Root.Path(name), &stat) // Verify finds what is wrong
		touched[i] = stat.Ctim
	}
	// A change within the clock tick of the last one leaves the same time, so a fresh time proves nothing.
	unsettled := m.at.Sub(time.Unix(touched[0].Unix())) < time.Second
	if since := time.Since(m.at); since > time.Hour || (touched != m.seen || unsettled) && since > 100*m.took {
		m.seen, m.at = touched, time.Now()
		report, err := Verify(m.Root)
		m.verifies, m.took = err == nil && len(report.Damage) == 0, time.Since(m.at)
	}
	return m.verifies
}
