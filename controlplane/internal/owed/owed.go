// Package owed remembers across crashes and reboots whether an on_close still has to be sent.
// Each run keeps one note for each API or server that has an on_close, and locks it while it lives.
package owed

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/filelock"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/layout"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/watch"
)

// Folder holds the notes, each named PROFILE@KIND@NAME@RANDOM.
const Folder = layout.State + "/.owed"

// noteSize is one sector, which a disk writes whole or not at all.
const noteSize = 512

// Note is what one run knows. The zero value owes nothing.
type Note struct {
	Due     bool    `json:"due,omitzero"`     // the gates have closed, and on_close has not been sent
	Failure string  `json:"failure,omitzero"` // why the last one was given up
	Open    *Period `json:"open,omitzero"`    // on_close is due when this ends
}

// Period is a time during which gates were open without a break.
type Period struct {
	Needs    []string `json:"needs"`
	BootID   string   `json:"boot_id"`
	Closings uint64   `json:"closings"`
}

// Now is the period that these open gates are in.
func Now(root layout.Root, needs controlplane.Set) *Period {
	return &Period{strings.Fields(needs.String()), root.Reader().State().BootID.String(), watch.ReadClosings(root).Of(needs)}
}

// IsOver reports whether one of the gates has closed since, however briefly.
func (p *Period) IsOver(root layout.Root) bool {
	needs, _ := controlplane.ParseSet(p.Needs) // a damaged list is denied
	state := root.Reader().State()
	return !state.Decide(needs).Allow || state.BootID.String() != p.BootID || watch.ReadClosings(root).Of(needs) != p.Closings
}

func (n Note) isDue(root layout.Root) bool {
	return n.Due || n.Failure != "" || n.Open != nil && n.Open.IsOver(root)
}

// read takes a damaged note for one that is due. An empty one is from a run that never began.
func read(file *os.File) (note Note) {
	content, err := io.ReadAll(io.NewSectionReader(file, 0, noteSize))
	if err != nil || len(content) > 0 && json.Unmarshal(content, &note) != nil {
		return Note{Due: true}
	}
	return note
}

// Debt is an on_close that is due and has not gone through.
type Debt struct {
	Profile string `json:"profile"`
	Kind    string `json:"kind"` // api or mcp
	Name    string `json:"name"`
	Running bool   `json:"running"` // the run that owes it lives
	Sending bool   `json:"sending"` // and is at it now
	Failure string `json:"failure"`
	File    string `json:"file"`
}

// List is every debt of an install. It takes no lock, which a frozen run could hold. A run that
// takes a note over gives it a new name, so it looks again until the names stand still.
func List(root layout.Root) (debts []Debt, err error) {
	for range 1000 {
		before, _ := os.ReadDir(root.Path(Folder)) // listOnce reports the error
		debts, err = listOnce(root)
		if after, _ := os.ReadDir(root.Path(Folder)); slices.EqualFunc(before, after, func(a, b fs.DirEntry) bool { return a.Name() == b.Name() }) {
			return debts, err
		}
	}
	return debts, errors.New("the notes keep changing; try again")
}

func listOnce(root layout.Root) (debts []Debt, err error) {
	err = eachNote(root, "", func(file *os.File) error {
		note, words := read(file), append(strings.Split(filepath.Base(file.Name()), "@"), "", "")
		if note.isDue(root) {
			held, busy := filelock.IsHeld(file), note.Due || note.Open != nil && note.Open.IsOver(root)
			debts = append(debts, Debt{words[0], words[1], words[2], held, held && busy, note.Failure, file.Name()})
		}
		return nil
	})
	return debts, err
}

func eachNote(root layout.Root, prefix string, visit func(*os.File) error) error {
	entries, err := os.ReadDir(root.Path(Folder))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), prefix) || !entry.Type().IsRegular() {
			continue
		}
		if file, failure := os.Open(filepath.Join(root.Path(Folder), entry.Name())); failure == nil {
			err = errors.Join(err, visit(file), file.Close())
		} else if !errors.Is(failure, fs.ErrNotExist) {
			err = errors.Join(err, failure)
		}
	}
	return err
}
