// Package runs knows which agents run under an install, and sees to it that they are gone after a stop.
//
// Each run has an entry in a folder that only its owner can write. An entry is a hint and no
// more: a process is listed, signalled or waited for only if the kernel shows it to be that supervisor.
package runs

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/filelock"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/layout"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/proc"
)

const (
	maxEntry = 16 << 10
	// keptFor is how long an entry outlasts its run, so that a stop can name an agent that was quicker than itself.
	keptFor = time.Minute
)

// Run is one supervised agent.
type Run struct {
	Name     string    `json:"name"`
	User     string    `json:"user"`
	Since    time.Time `json:"since"`
	Confined bool      `json:"confined"`
	Gates    []string  `json:"gates"`
	PID      int       `json:"pid"` // the supervisor's; 0 if it is in another PID namespace
}

// entry is a run's file. Its writer holds a lock on it while the run lasts, and touches it at the end.
type entry struct {
	Run
	Started   uint64 `json:"started"`   // the supervisor's start time, which tells it from a later process
	Namespace string `json:"namespace"` // the PID namespace in which PID counts

	owner   int // of its folder, and so of its supervisor
	path    string
	remains []string // what was there at the last kill
}

// folder is root's, or that of the user whose trial it is.
func folder(uid int) string {
	if uid != 0 {
		return "/tmp/control-plane-" + strconv.Itoa(uid)
	}
	return controlplane.RunFolder + "/runs"
}

func requireOwn(uid int) error {
	var stat unix.Stat_t
	if err := unix.Lstat(folder(uid), &stat); err != nil {
		return err
	} else if int(stat.Uid) != uid || stat.Mode&(unix.S_IFMT|0o022) != unix.S_IFDIR {
		return errors.New(folder(uid) + " is not a folder that only this user can write; remove it")
	}
	return nil
}

// prefix begins the name of each entry of this install.
func prefix(root layout.Root) (string, error) {
	marker, err := root.Reader().MarkerPath()
	return filepath.Base(marker) + ".", err
}

// Register lists a run until end is called. Call it before the supervisor first looks at the
// gates: a stop then either finds the entry, or has closed the gates before that look.
func Register(root layout.Root, run Run) (end func(), err error) {
	uid := os.Geteuid()
	if above := filepath.Dir(folder(uid)); os.Mkdir(above, 0o755) == nil {
		_ = os.Chmod(above, 0o755) // whatever the umask: the gate's socket will be here
	}
	name, err := prefix(root)
	if err = cmp.Or(err, os.MkdirAll(folder(uid), 0o700), requireOwn(uid)); err != nil {
		return nil, err
	}
	sweep(uid)
	e := entry{Run: run}
	if supervisor, err := proc.Look(run.PID); err == nil && run.PID != os.Getpid() {
		e.Started, e.Namespace = supervisor.Started, proc.OwnNamespace()
	}
	file, err := os.CreateTemp(folder(uid), name)
	if err != nil {
		return nil, err
	}
	inUse, _ := filelock.Open(folder(uid), os.O_RDONLY, unix.LOCK_SH|unix.LOCK_NB) // systemd-tmpfiles then leaves the folder alone
	end = func() {
		_ = os.Chtimes(file.Name(), time.Time{}, time.Now())
		_, _ = file.Close(), inUse.Close()
	}
	if err := cmp.Or(filelock.Hold(file), json.NewEncoder(file).Encode(e)); err != nil {
		end()
		return nil, err
	}
	return end, nil
}

func sweep(uid int) {
	files, _ := os.ReadDir(folder(uid))
	for _, file := range files {
		if info, err := file.Info(); err == nil && time.Since(info.ModTime()) > keptFor {
			if e, _ := read(uid, file.Name()); !e.isHeld() && !e.isSupervisor() {
				_ = os.Remove(e.path)
			}
		}
	}
}

// List returns the running agents of an install, oldest first.
func List(root layout.Root) (running []Run, err error) {
	all, err := entries(root)
	for _, e := range all {
		if e.isRunning() {
			running = append(running, e.Run)
		}
	}
	return running, err
}

// entries gives root those of a user's trial too, since a stop with sudo closes its gates.
func entries(root layout.Root) ([]entry, error) {
	all, err := entriesOf(os.Geteuid(), root)
	if stat := new(unix.Stat_t); os.Geteuid() == 0 && unix.Stat(string(root), stat) == nil && stat.Uid != 0 {
		more, failure := entriesOf(int(stat.Uid), root)
		all, err = append(all, more...), cmp.Or(err, failure)
	}
	return all, err
}

func entriesOf(uid int, root layout.Root) (all []entry, err error) {
	if err := requireOwn(uid); errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("cannot tell which agents run: %w", err)
	}
	files, err := os.ReadDir(folder(uid))
	name, unresolved := prefix(root)
	if err = cmp.Or(err, unresolved); err != nil {
		return nil, fmt.Errorf("cannot tell which agents run: %w", err)
	}
	for _, file := range files {
		if strings.HasPrefix(file.Name(), name) {
			if e, whole := read(uid, file.Name()); whole {
				all = append(all, e)
			}
		}
	}
	slices.SortFunc(all, func(a, b entry) int { return a.Since.Compare(b.Since) })
	return all, nil
}

func read(uid int, name string) (e entry, whole bool) {
	e.owner, e.path = uid, filepath.Join(folder(uid), name)
	file, err := e.open()
	if err != nil {
		return e, false
	}
	defer func() { _ = file.Close() }()
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return e, false
	}
	whole = json.NewDecoder(io.LimitReader(file, maxEntry)).Decode(&e) == nil
	if e.Namespace == "" || e.Namespace != proc.OwnNamespace() {
		e.PID = 0
	}
	return e, whole
}

func (e entry) open() (*os.File, error) {
	return os.OpenFile(e.path, os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
}

// isRunning goes by the lock only where the supervisor is out of sight, and only for root,
// since a trial's agent could take that lock.
func (e entry) isRunning() bool {
	return e.isSupervisor() || e.PID == 0 && e.owner == 0 && e.isHeld()
}

func (e entry) isHeld() bool {
	file, err := e.open()
	if err != nil {
		return false
	}
	defer func() { _ = file.Close() }()
	return filelock.IsHeld(file)
}

// isSupervisor holds until the last process of the supervisor's namespace is gone, since the
// kernel keeps the first one until then.
func (e entry) isSupervisor() bool {
	p, err := proc.Look(e.PID)
	return err == nil && !p.Dead && p.Started == e.Started && p.Name == SupervisorName && leadsNamespace(p, e.owner)
}
