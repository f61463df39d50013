package guardfs

import (
	"fmt"
	"path"
	"strings"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

// pin marks a nested entry, or a folder above one. The kernel detaches the mounts below a name
// whose lookup fails or changes, so these names always give the same node. Should a mount go all
// the same, nothing of a nested entry is served from here.
type pin struct {
	stat   stat // as at the start
	nested bool
}

func (n *node) isNested() bool { return n.pin != nil && n.pin.nested }

// pin makes the first nodes, while this process can still see everything.
func (s *server) pin() error {
	st, err := statAt(s.root, "")
	if err != nil {
		return err
	}
	root := &node{id: fuse.FUSE_ROOT_ID, parent: fuse.FUSE_ROOT_ID, entries: new(entries), pin: &pin{stat: st}}
	s.nodes = nodes{byID: map[uint64]*node{root.id: root}, device: st.device(), pinned: map[place]*node{}, nested: map[uint64]bool{}}
	for _, entry := range s.Pinned {
		n, reached := root, ""
		for name := range strings.SplitSeq(path.Clean(entry), "/") {
			reached = path.Join(reached, name)
			if st, err = statAt(s.root, reached); err != nil {
				return fmt.Errorf("%s: %w", reached, err)
			}
			at := place{n.id, name}
			if n = s.nodes.pinned[at]; n == nil {
				n = &node{id: root.id + 1 + uint64(len(s.nodes.pinned)), parent: at.parent, name: name, entries: new(entries), pin: &pin{stat: st}}
				s.nodes.pinned[at], s.nodes.byID[n.id] = n, n
			}
		}
		n.pin.nested, s.nodes.nested[st.id()] = true, true
	}
	return nil
}

// statPinned never fails.
func (s *server) statPinned(n *node) *stat {
	if f, err := s.byName(n.id, unix.O_PATH); err == nil {
		defer f.close()
		if f.kind() == n.pin.stat.kind() {
			return &f.stat
		}
	}
	return &n.pin.stat
}
