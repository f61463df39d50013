package guardfs

import (
	"bytes"
	"encoding/binary"
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	newFor = 10 * time.Minute
	// Past maxMade files in ten minutes, the earliest may grow old before their time.
	maxMade = 200_000
)

// made is the files that this run has made, in two batches, so that forgetting takes no search.
type made struct {
	recent, earlier map[uint64]time.Duration
}

// key has the owner too, for filesystems that keep no birth time.
func (*made) key(st *stat) uint64 { return st.id() + uint64(st.Uid) }

func (m *made) add(st *stat, now time.Duration) {
	if m.recent == nil || len(m.recent) >= maxMade {
		m.earlier, m.recent = m.recent, map[uint64]time.Duration{}
	}
	m.recent[m.key(st)] = now
}

func (m *made) has(st *stat, now time.Duration) bool {
	when, found := m.recent[m.key(st)]
	if !found {
		when, found = m.earlier[m.key(st)]
	}
	return found && now-when < newFor
}

func (m *made) forget(st *stat) {
	delete(m.recent, m.key(st))
	delete(m.earlier, m.key(st))
}

func inGitFolder(path string) bool { return strings.Contains(path, ".git/") }

func isGitLock(path string) bool { return strings.HasSuffix(path, ".lock") && inGitFolder(path) }

// sqliteHeaders are how the files beside a database begin, once SQLite has filled them in.
var sqliteHeaders = map[string][]byte{
	"-journal": {0xd9, 0xd5, 0x05, 0xf9},
	"-wal":     {0x37, 0x7f, 0x06},
	"-shm":     binary.NativeEndian.AppendUint32(nil, 3007000),
}

func cutSQLiteSuffix(name string) (database, suffix string) {
	if dash := strings.LastIndexByte(name, '-'); dash > 0 && sqliteHeaders[name[dash:]] != nil {
		return name[:dash], name[dash:]
	}
	return name, ""
}

// headerSize is the most of a file that tells whether it is SQLite's.
const headerSize = 8

func mayForge(name string, offset uint64) bool {
	_, suffix := cutSQLiteSuffix(name)
	return suffix != "" && offset < headerSize
}

// belongsToSQLite looks at both files, since "trading-journal" may well be somebody's diary.
func (n *named) belongsToSQLite() bool {
	database, _ := cutSQLiteSuffix(n.name)
	return passesAs(n.name, n.folder, n.name) == yes && begins(n.folder, database, []byte("SQLite format 3\x00")) == yes
}

type answer int

const (
	unknown answer = iota
	no
	yes
)

// passesAs tells whether a file would begin as SQLite's do, if it had the first name.
func passesAs(sqlites string, fd int, name string) answer {
	if _, suffix := cutSQLiteSuffix(sqlites); suffix != "" {
		return begins(fd, name, sqliteHeaders[suffix], make([]byte, headerSize))
	}
	return no
}

// begins also takes a file that ends before the header does. Without a name, it looks at the descriptor's own file.
func begins(fd int, name string, headers ...[]byte) answer {
	if st, err := statAt(fd, name); err == nil && st.kind() != unix.S_IFREG {
		return no
	}
	file, err := unix.Open(path.Join(procPath(fd), name), unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return unknown
	}
	defer closeFD(file)
	var start [16]byte
	size, err := unix.Read(file, start[:])
	if err != nil {
		return unknown
	} else if slices.ContainsFunc(headers, func(header []byte) bool { return bytes.HasPrefix(header, start[:min(size, len(header))]) }) {
		return yes
	}
	return no
}
