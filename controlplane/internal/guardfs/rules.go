package guardfs

import (
	"golang.org/x/sys/unix"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/activity"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/privilege"
)

const (
	save   controlplane.Set = 1 << controlplane.Save
	remove controlplane.Set = 1 << controlplane.Delete
)

func (s *server) check(needs controlplane.Set) (decision controlplane.Decision) {
	s.deciding.Store(true)
	defer s.deciding.Store(false)
	privilege.WhileReading(func() { decision = s.gates.Check(needs) })
	return decision
}

// conclude records a decision, and turns it into the agent's error.
func (s *server) conclude(what string, needs controlplane.Set, decision controlplane.Decision) error {
	s.gates.Record(activity.Event{Kind: activity.File, What: what, Allow: decision.Allow, Cause: decision.Cause, Needs: needs})
	switch {
	case decision.Allow:
		return nil
	case needs&save == 0 || decision.Gate == controlplane.Delete:
		return unix.EPERM
	}
	return unix.EROFS
}

func (s *server) allow(verb string, at place, needs controlplane.Set) error {
	return s.conclude(verb+" "+s.fullPath(at), needs, s.check(needs))
}

// refuse is for what no gate allows.
func (s *server) refuse(verb string, at place) error {
	return s.conclude(verb+" "+s.fullPath(at), 0, controlplane.Decision{Cause: "never"})
}

func (s *server) madeLately(st *stat) bool { return s.made.has(st, controlplane.Uptime()) }

// toChange is what it takes to change or replace what a file has already.
func (s *server) toChange(st *stat) controlplane.Set {
	if s.AddOnly && !s.madeLately(st) {
		return save | remove
	}
	return save
}

// toOverwrite is toChange for a file's content, from an offset on. An old file that only has the
// name of one of SQLite's must not come to begin as they do, and so be new.
func (s *server) toOverwrite(f *file, offset uint64) controlplane.Set {
	if mayForge(f.name, offset) && !s.madeLately(&f.stat) && passesAs(f.name, f.fd, "") != yes {
		return save | remove
	}
	return s.toChange(&f.stat)
}

// named is a name in an open folder, with the file that it has.
type named struct {
	place
	stat
	folder int
}

func (s *server) isNew(n *named) bool {
	return s.madeLately(&n.stat) || !s.AddOnly && n.kind() == unix.S_IFREG && (isGitLock(s.fullPath(n.place)) || n.belongsToSQLite())
}

func (s *server) allowRemoving(n *named) error {
	if s.nodes.pinned[n.place] != nil {
		return s.refuse("remove", n.place)
	}
	if !s.isNew(n) {
		return s.allow("remove", n.place, remove)
	}
	decision := s.check(save)
	if !decision.Allow {
		if other := s.check(remove); other.Allow {
			decision = other
		}
	}
	return s.conclude("remove "+s.fullPath(n.place), save, decision)
}

// toName is what it takes to give a file one more name, or another. An old file must not become
// one that is always new, by its own name or by that of a folder above it.
func (s *server) toName(st *stat, isNew bool, from, to place) controlplane.Set {
	_, suffix := cutSQLiteSuffix(to.name)
	switch {
	case s.AddOnly:
	case st.kind() == unix.S_IFDIR:
		if inGitFolder(s.fullPath(to)+"/") && !inGitFolder(s.fullPath(from)+"/") { // even a new folder can hold old files
			return save | remove
		}
	case !isNew && (suffix != "" || isGitLock(s.fullPath(to))):
		return save | remove
	}
	return save
}

// allowRenaming takes a target with no stat for a free name. It reports whether an old file gives way.
func (s *server) allowRenaming(from, to *named) (replacesOld bool, err error) {
	if s.nodes.pinned[from.place] != nil || s.nodes.pinned[to.place] != nil {
		return false, s.refuse("rename", from.place)
	}
	isNew := s.isNew(from)
	needs := s.toName(&from.stat, isNew, from.place, to.place)
	replacesOld = to.Mode != 0 && !s.isNew(to)
	if replacesOld && (s.AddOnly || !isNew || passesAs(to.name, from.folder, from.name) != no) {
		needs |= remove
	}
	return replacesOld, s.allow("rename "+s.fullPath(from.place)+" to", to.place, needs)
}
