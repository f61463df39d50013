package guardfs

import (
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

// maxNodes bounds memory: the kernel forgets files only when it runs short itself.
const maxNodes = 1 << 17

// node is a file that the kernel knows by its id. It holds no descriptor unless the agent does.
type node struct {
	id, parent uint64
	name       string // the last one that led to it
	lookups    int64
	used       uint64 // by nodes.clock
	described  int64  // the version that the kernel was last told
	cached     int64  // the version of the content in the kernel's cache
	generation uint32
	entries    *entries // of a folder
	open       *openFile
	pin        *pin
}

type nodes struct {
	byID   map[uint64]*node
	device uint64
	pinned map[place]*node
	nested map[uint64]bool // the files that nested entries lie on
	clock  uint64
	added  int
}

type place struct {
	parent uint64
	name   string
}

func (t *nodes) get(id uint64) *node {
	n := t.byID[id]
	if t.clock++; n != nil {
		n.used = t.clock
	}
	return n
}

// add counts one lookup of a file.
func (t *nodes) add(at place, st *stat) *node {
	id := st.id()
	n := t.get(id)
	if n == nil {
		if t.added++; t.added%(maxNodes/4) == 0 {
			t.trim()
		}
		n = &node{id: id, used: t.clock}
		if st.kind() == unix.S_IFDIR {
			n.entries = new(entries)
		}
		t.byID[id] = n
	}
	n.parent, n.name = at.parent, at.name
	n.lookups++
	return n
}

// trim drops the nodes that were used longest ago. The kernel is then told ESTALE, and looks the
// name up again. A process that sits in a folder has no name to try, so folders go last.
func (t *nodes) trim() {
	for _, folders := range []bool{false, true} {
		var uses []uint64
		spare := func(n *node) bool { return (n.entries != nil) == folders && n.open == nil && n.pin == nil }
		for _, n := range t.byID {
			if spare(n) {
				uses = append(uses, n.used)
			}
		}
		if len(uses) > maxNodes/2 {
			slices.Sort(uses)
			maps.DeleteFunc(t.byID, func(_ uint64, n *node) bool { return spare(n) && n.used < uses[len(uses)-maxNodes/2] })
		}
	}
}

func (s *server) Forget(id, lookups uint64) {
	if n := s.nodes.byID[id]; n != nil {
		if n.lookups -= int64(lookups); n.lookups <= 0 && n.open == nil && n.pin == nil {
			delete(s.nodes.byID, id)
		}
	}
}

// path is relative to the folder.
func (t *nodes) path(id uint64) (string, error) {
	names := make([]string, 0, 16)
	for id != fuse.FUSE_ROOT_ID {
		n := t.get(id)
		if n == nil || len(names) > unix.PathMax/2 { // the host's renames can make a circle of what we remember
			return "", unix.ESTALE
		}
		names, id = append(names, n.name), n.parent
	}
	if len(names) == 0 {
		return ".", nil
	}
	slices.Reverse(names)
	return strings.Join(names, "/"), nil
}

// fullPath is for the record.
func (s *server) fullPath(at place) string {
	parent, err := s.nodes.path(at.parent)
	if err != nil {
		parent = "?"
	}
	return path.Join(s.Path, parent, at.name)
}

func (n *node) place() place { return place{n.parent, n.name} }
