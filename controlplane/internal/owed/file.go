package owed

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/sys/unix"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/durable"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/filelock"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/layout"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/text"
)

// File is a run's own note. Writing it needs no privilege and no new space on the disk.
type File struct {
	file   *os.File
	prefix string
}

// Open makes a run's note, and takes over what the profile's ended runs have left.
func Open(root layout.Root, profile, kind, name string) (f File, note Note, err error) {
	if err := durable.Mkdir(root.Path(Folder), 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return f, note, err
	}
	folder, err := lockFolder(root)
	if err != nil {
		return f, note, err
	}
	defer func() { _ = folder.Close() }()
	var left []string
	f.prefix = profile + "@" + kind + "@" + name + "@"
	err = eachNote(root, f.prefix, func(file *os.File) error {
		if filelock.IsHeld(file) {
			return nil
		}
		if old := read(file); old.isDue(root) {
			note.Due = true
		} else {
			note.Open = cmp.Or(note.Open, old.Open)
		}
		left = append(left, file.Name())
		return nil
	})
	if err != nil {
		return f, note, err
	}
	if f.file, err = os.OpenFile(filepath.Join(folder.Name(), f.prefix+rand.Text()[:8]), os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600); err != nil {
		return f, note, err
	}
	err = errors.Join(filelock.Hold(f.file), f.Write(note), folder.Sync(), durable.Sync(root.Path(layout.State)))
	if err != nil {
		return f, note, err
	}
	for _, path := range left {
		err = errors.Join(err, os.Remove(path))
	}
	return f, note, errors.Join(err, folder.Sync())
}

func lockFolder(root layout.Root) (*os.File, error) {
	return filelock.Open(root.Path(Folder), os.O_RDONLY, unix.LOCK_EX)
}

// HandOver clears the note if another living run of the profile has the same one, since that run
// will send on_close or leave it owed. Under the folder's lock, two cannot hand over to each other.
func (f File) HandOver(root layout.Root) {
	folder, err := lockFolder(root)
	defer func() { _ = folder.Close() }()
	if own := read(f.file); err == nil && !own.Due && own.Failure == "" {
		_ = eachNote(root, f.prefix, func(other *os.File) error {
			if other.Name() != f.file.Name() && filelock.IsHeld(other) && reflect.DeepEqual(read(other), own) {
				return f.Write(Note{})
			}
			return nil
		})
	}
}

// Write returns once the note is on disk.
func (f File) Write(note Note) error {
	note.Failure = text.Cut(text.Line(note.Failure), 160) // quoting at most doubles it
	content, err := json.Marshal(note, jsontext.AllowInvalidUTF8(true))
	if err == nil {
		_, err = f.file.WriteAt(append(append(content, bytes.Repeat([]byte(" "), max(0, noteSize-1-len(content)))...), '\n'), 0)
	}
	return cmp.Or(err, f.file.Sync())
}

// Close says that no run is there any more.
func (f File) Close() { _ = f.file.Close() }
