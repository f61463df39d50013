// Package guardfs serves guarded folders through FUSE, with a fresh decision for each change.
// rules.go has every decision, and a request for which no method is written here is refused.
package guardfs

import (
	"cmp"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/account"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/awake"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/permit"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/privilege"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/wall"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/watch"
)

// Config is what one run needs served.
type Config struct {
	Agent   account.Account
	Gates   *permit.Gates
	Folders []wall.Folder
	Beat    func() // called four times a second while no request is stuck
}

const (
	beatEvery = 250 * time.Millisecond
	// diskPatience is for a request that waits for the real folder: a busy disk is no fault of ours.
	diskPatience = 10 * time.Second
)

// server serves one folder. One goroutine at a time has the turn, and only it touches the fields
// that are not atomic. So no other request comes between a decision and its change.
type server struct {
	fuse.RawFileSystem // answers ENOSYS
	wall.Folder
	gates        *permit.Gates
	protocol     *fuse.ProtocolServer
	device, root int
	ended        chan<- error

	nodes      nodes
	made       made
	replaced   replaced
	handles    map[uint64]*handle
	lastHandle uint64
	waiter     awake.Waiter

	turn     atomic.Uint64
	progress atomic.Uint64 // odd while a request is being served
	deciding atomic.Bool
	seen     uint64 // the progress at the last beat
	stuckFor time.Duration
}

// Serve needs root, gives up its powers for the whole process, and returns once every mount is gone.
func Serve(config Config) error {
	ended := make(chan error, len(config.Folders))
	var servers []*server
	for _, folder := range config.Folders {
		s := &server{RawFileSystem: fuse.NewDefaultRawFileSystem(), Folder: folder, gates: config.Gates,
			device: int(folder.Fuse.Fd()), root: int(folder.Backing.Fd()), ended: ended, handles: map[uint64]*handle{}}
		if err := cmp.Or(s.pin(), s.connect()); err != nil {
			return fmt.Errorf("cannot serve %s: %w", folder.Path, err)
		}
		servers = append(servers, s)
	}
	if err := privilege.Drop(config.Agent.UID, config.Agent.GID, config.Agent.Groups, false); err != nil {
		return fmt.Errorf("cannot act as %s: %w", config.Agent.Name, err)
	}
	awake.SlowMonitor()
	for _, s := range servers {
		go s.serve()
	}
	config.Beat()
	defer watch.Every(beatEvery, func() {
		if !slices.ContainsFunc(servers, (*server).stuck) {
			config.Beat()
		}
	})()
	for range servers {
		if err := <-ended; err != nil {
			return err
		}
	}
	return nil
}

// stuck is asked before each beat. A request that has stepped aside is never stuck.
func (s *server) stuck() bool {
	if progress := s.progress.Load(); progress != s.seen || progress%2 == 0 {
		s.seen, s.stuckFor = progress, 0
		return false
	}
	s.stuckFor += beatEvery
	return s.deciding.Load() || s.stuckFor > diskPatience
}
