package folders

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// model is the table of docs/folders.md, written naively. What an allowed call does, it learns by
// making the same call on a twin folder that nothing guards.
type model struct {
	twin    string
	addOnly bool
	made    map[uint64]bool // by inode; tmpfs uses none twice
}

type need struct{ save, remove, either bool }

func (n need) errno(save, remove bool) unix.Errno {
	switch {
	case n.save && !save, n.either && !save && !remove:
		return unix.EROFS
	case n.remove && !remove:
		return unix.EPERM
	}
	return 0
}

func (m *model) stat(name string) *syscall.Stat_t {
	if info, err := os.Lstat(m.twin + name); err == nil {
		return info.Sys().(*syscall.Stat_t)
	}
	return nil
}

func (m *model) is(name string, kind uint32) bool {
	return m.stat(name) != nil && m.stat(name).Mode&unix.S_IFMT == kind
}

const databaseHeader, journalHeader = "SQLite format 3\x00", "\xd9\xd5\x05\xf9"

func (m *model) begins(name string, headers ...string) bool {
	content, _ := os.ReadFile(m.twin + name)
	return m.is(name, unix.S_IFREG) && slices.ContainsFunc(headers, func(header string) bool {
		return strings.HasPrefix(string(content), header) || strings.HasPrefix(header, string(content))
	})
}

func inGit(name string) bool { return strings.HasPrefix(name, "/.git/") }

func (m *model) isAlwaysNew(name string) bool {
	database, isJournal := strings.CutSuffix(name, "-journal")
	return !m.addOnly && m.is(name, unix.S_IFREG) && (inGit(name) && filepath.Ext(name) == ".lock" ||
		isJournal && m.begins(database, databaseHeader) && m.looksLikeAJournal(name))
}

func (m *model) looksLikeAJournal(name string) bool {
	return m.begins(name, journalHeader, strings.Repeat("\x00", 8))
}

func (m *model) isNew(name string) bool { return m.made[m.stat(name).Ino] || m.isAlwaysNew(name) }

// rejuvenates is whether a new name could make old files new.
func (m *model) rejuvenates(from, to string, isNew bool) bool {
	if m.is(from, unix.S_IFDIR) {
		return !m.addOnly && inGit(to) && !inGit(from)
	}
	return !m.addOnly && !isNew && (strings.HasSuffix(to, "-journal") || inGit(to) && filepath.Ext(to) == ".lock")
}

// judge names the table's row for a call that would work in a plain folder.
func (m *model) judge(c Call) (row string, needs need) {
	exists := m.stat(c.Path) != nil
	switch {
	case !exists:
		return "create by " + c.Verb, need{save: true}
	case c.Verb == "remove" && m.made[m.stat(c.Path).Ino]:
		return "remove a new file", need{either: true}
	case c.Verb == "remove" && m.isAlwaysNew(c.Path):
		return "remove a file that is always new", need{either: true}
	case c.Verb == "remove":
		return "remove an old file", need{remove: true}
	case c.Verb == "link" && m.rejuvenates(c.Path, c.To, m.made[m.stat(c.Path).Ino]),
		c.Verb == "rename" && m.rejuvenates(c.Path, c.To, m.isNew(c.Path)):
		return "give an old file a name that is always new", need{save: true, remove: true}
	case c.Verb == "link", c.Verb == "rename" && m.stat(c.To) == nil:
		return c.Verb + " to a free name", need{save: true}
	case c.Verb == "rename" && m.isNew(c.To):
		return "replace a new file", need{save: true}
	case c.Verb == "rename" && m.isNew(c.Path):
		return "replace an old file", need{save: true, remove: m.addOnly || strings.HasSuffix(c.To, "-journal") && m.looksLikeAJournal(c.Path)}
	case c.Verb == "rename":
		return "rename an old file over an old file", need{save: true, remove: true}
	case c.Verb == "allocate", c.Verb == "write" && (c.Flags&unix.O_APPEND != 0 || c.At >= m.stat(c.Path).Size):
		return c.Verb + " at the end", need{save: true}
	case c.Flags&unix.O_TRUNC == 0 && slices.Contains([]string{"read", "list", "sync", "flock", "lock", "nothing"}, c.Verb):
		return "free: " + c.Verb, need{}
	case m.isNew(c.Path):
		return "change a new file", need{save: true}
	}
	forges := strings.HasSuffix(c.Path, "-journal") && !m.looksLikeAJournal(c.Path) && c.Verb != "chmod" && c.Verb != "touch" && c.At < 8
	return "change an old file by " + c.Verb, need{save: true, remove: m.addOnly || forges}
}

func (m *model) apply(c Call) (out Outcome, err error) {
	created, replacesOld := m.stat(c.Path) == nil, c.Verb == "rename" && m.stat(c.To) != nil && !m.isNew(c.To)
	err = Puppet{}.Do(c.in(m.twin), &out)
	if created && out.Errno == 0 {
		m.made[m.stat(c.Path).Ino] = true
	} else if replacesOld && out.Errno == 0 {
		delete(m.made, m.stat(c.To).Ino)
	}
	return out, err
}

func (c Call) in(folder string) Call {
	c.Path, c.To = folder+c.Path, folder+c.To
	return c
}
