package audit

import (
	"cmp"
	"errors"
	"io/fs"
	"os"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/durable"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/layout"
)

// Append puts records on disk and seals them with every line before them. The caller holds the
// writers' lock. With ErrHeadLost the records are on disk all the same.
func Append(root layout.Root, records ...Record) error {
	h, headErr := loadHead(root)
	return cmp.Or(write(root, h, records), headErr)
}

// AppendUnsealed leaves the head alone, for a writer that may not have the lock.
func AppendUnsealed(root layout.Root, records ...Record) error { return write(root, nil, records) }

// Seal takes the lines after the head into the chain, unless the last is torn or the head is
// lost. The caller holds the writers' lock.
func Seal(root layout.Root) error {
	h, err := loadHead(root)
	if errors.Is(err, ErrHeadLost) || !root.Has(layout.Log) {
		return nil
	} else if err != nil {
		return err
	}
	log, size, err := openLog(root, os.O_RDONLY)
	if err != nil {
		return err
	}
	defer func() { _ = log.Close() }()
	if torn, err := endsInsideLine(log, size); err != nil || torn || size <= h.Bytes {
		return err
	}
	return seal(root, h, log)
}

// Restart begins a chain over the log as it is now, damage and all, and appends a record that
// says so. The caller holds the writers' lock.
func Restart(root layout.Root, records ...Record) error {
	h := newHead()
	if old, err := loadHead(root); err == nil {
		h.Breaks = old.Breaks
	}
	return write(root, h, records)
}

func write(root layout.Root, h *head, records []Record) error {
	log, size, err := openForAppend(root)
	if err != nil {
		return err
	}
	defer func() { _ = log.Close() }()
	torn, err := endsInsideLine(log, size)
	if err != nil {
		return err
	}
	var lines string
	if torn {
		note := records[0]
		note.What, note.Old, note.New = WhatTorn, NoValue, NoValue
		note.Why = "the line above had no end, as after a crash or on a full disk"
		lines = "\n" + note.Line() + "\n"
	}
	for _, record := range records {
		lines += record.Line() + "\n"
	}
	// One write, so that a writer without the lock cannot land inside a line.
	if _, err := log.WriteString(lines); err != nil {
		return err
	}
	if h == nil {
		return log.Sync()
	}
	h.Bytes = min(h.Bytes, size) // after a cut, the hash keeps the lost lines and so the evidence
	return seal(root, h, log)
}

// seal syncs the log before the head, so that the head never covers a line that a power cut loses.
func seal(root layout.Root, h *head, log *os.File) error {
	info, err := log.Stat()
	if err != nil {
		return err
	}
	if err := h.advance(log, info.Size()); err != nil {
		return err
	}
	if err := log.Sync(); err != nil {
		return err
	}
	return h.save(root)
}

// openForAppend replaces a log that is gone, since a record in a new log is better than none.
// The head still shows the loss.
func openForAppend(root layout.Root) (*os.File, int64, error) {
	log, size, err := openLog(root, os.O_RDWR|os.O_APPEND)
	if !errors.Is(err, fs.ErrNotExist) {
		return log, size, err
	}
	if log, size, err = openLog(root, os.O_RDWR|os.O_APPEND|os.O_CREATE); err != nil {
		return nil, 0, err
	}
	if err := errors.Join(log.Chmod(layout.FileMode(layout.Log)), durable.Sync(root.Path(layout.Audit))); err != nil {
		_ = log.Close()
		return nil, 0, err
	}
	_ = SetAppendOnly(log.Name(), true) // doctor reports a log without it
	return log, size, nil
}
