package watch

import (
	"fmt"
	"io"
	"io/fs"
	"os"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/layout"
)

// Closings counts, for each gate and for the emergency stop, the closings that are over. A
// command raises the count before it opens a closed gate or lifts a stop. So whoever reads the
// state and then these counts misses no closing, however short: the gate is still closed, or
// its count has changed. The counts can only deny.
type Closings [controlplane.EmergencyStop + 1]uint64

// ReadClosings takes what it cannot read for zero, which differs from any earlier count.
func ReadClosings(root layout.Root) Closings {
	file, _ := os.OpenFile(root.Path(layout.Closings), openFlags, 0)
	defer func() { _ = file.Close() }()
	counts, _ := readClosings(file)
	return counts
}

const openFlags = os.O_RDONLY | unix.O_NONBLOCK

// readClosings fails for a nil file.
func readClosings(file *os.File) (Closings, error) {
	content, err := io.ReadAll(io.LimitReader(file, controlplane.MaxFileSize))
	return ParseClosings(content), err
}

// Counter is ReadClosings for each piece that an agent sends. Commands replace the file whole, so
// it need not be read again while its name leads to the same one.
type Counter struct {
	Path string

	mutex  sync.Mutex
	held   *os.File // so that no other file gets its number
	info   fs.FileInfo
	counts Closings
}

// Read is safe for concurrent use.
func (c *Counter) Read() Closings {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if now, err := os.Stat(c.Path); err == nil && os.SameFile(now, c.info) && now.ModTime().Equal(c.info.ModTime()) {
		return c.counts
	}
	_ = c.held.Close()
	c.held, _ = os.OpenFile(c.Path, openFlags, 0)
	c.info, _ = c.held.Stat()
	var err error
	if c.counts, err = readClosings(c.held); err != nil {
		c.info = nil
	}
	return c.counts
}

// ParseClosings is the reverse of Bytes.
func ParseClosings(content []byte) (counts Closings) {
	for line := range strings.Lines(string(content)) {
		name, number, _ := strings.Cut(strings.TrimSpace(line), " ")
		if g, found := layout.GateOf(name); found {
			counts[g], _ = strconv.ParseUint(number, 10, 64)
		}
	}
	return counts
}

// Bytes is the counts as their file holds them.
func (c Closings) Bytes() (content []byte) {
	for g := range controlplane.All.Gates {
		content = fmt.Appendf(content, "%s %d\n", g.File(), c[g])
	}
	return content
}

// Of adds up the closings that ended one of these gates.
func (c Closings) Of(gates controlplane.Set) (sum uint64) {
	for g := range (gates | gates.Needs() | controlplane.SetOf(controlplane.EmergencyStop)).Gates {
		sum += c[g]
	}
	return sum
}
