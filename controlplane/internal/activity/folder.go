package activity

import (
	"cmp"
	"errors"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/account"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/filelock"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/layout"
)

const (
	// MaxFile is the most bytes in each of a lane's two files.
	MaxFile = 4 << 20
	// writePause is how long repeats are gathered into one count.
	writePause = time.Second
	// writerPrefix names an empty file that a recorder holds locked until it has written everything.
	writerPrefix = ".writer-"
	// Dropped begins each file that follows another. It is a gap once that other one is gone.
	Dropped = "older events like this were dropped, to keep the record within its size"

	openFlags = os.O_CREATE | unix.O_NOFOLLOW | unix.O_NONBLOCK
)

// Open records into an install, beside any number of other processes. It touches no file itself,
// and so cannot fail or hang.
func Open(root layout.Root) *Recorder {
	return start(&folder{root: root, names: map[string]string{}}, writePause)
}

type folder struct {
	root    layout.Root
	writer  *os.File
	names   map[string]string
	toolMap time.Time // the last change of it that was written
}

func (f *folder) path(name string) string { return filepath.Join(f.root.Path(layout.Activity), name) }

func (f *folder) write(l lane, events []Event) error {
	for i := range events {
		events[i].Agent = f.nameOf(events[i].Agent)
	}
	lock, err := f.lock()
	if err != nil {
		return err
	}
	defer func() { _ = lock.Close() }()
	if f.writer == nil {
		f.replaceDeadWriters(lock)
	}
	// The map matters when it decides, and every process that decides by it comes through here.
	if l.kind == Tool {
		if edit, found := ToolMapEdit(f.root); found && !edit.When.Equal(f.toolMap) && f.append(laneOf(&edit), edit) == nil {
			f.toolMap = edit.When
		}
	}
	return f.append(l, events...)
}

// User is an event's Agent for a uid. Its name is looked up later, where no decision waits for it.
func User(uid uint32) string { return "uid " + strconv.FormatUint(uint64(uid), 10) }

func (f *folder) nameOf(agent string) string {
	if uid, isUser := strings.CutPrefix(agent, "uid "); isUser && f.names[agent] == "" {
		// /etc/passwd comes first: asking the other sources starts a program, which the end of a unit kills.
		if local, err := user.LookupId(uid); err == nil {
			f.names[agent] = local.Username
		} else {
			found, _ := account.Lookup(uid)
			f.names[agent] = cmp.Or(found.Name, uid)
		}
	}
	return cmp.Or(f.names[agent], agent)
}

func (f *folder) lock() (*os.File, error) {
	_ = os.Mkdir(f.path("."), 0o700)
	lock, err := os.OpenFile(f.path("."), os.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
	if err != nil {
		return nil, err
	}
	var stat unix.Stat_t
	switch err = unix.Fstat(int(lock.Fd()), &stat); {
	case err != nil:
	case int(stat.Uid) != os.Geteuid():
		err = errors.New("the record belongs to another user")
	case stat.Mode&0o077 != 0:
		err = lock.Chmod(0o700)
	}
	if err = cmp.Or(err, unix.Flock(int(lock.Fd()), unix.LOCK_EX)); err != nil {
		_ = lock.Close()
		return nil, err
	}
	return lock, nil
}

// replaceDeadWriters turns the file of each recorder that died with events in hand into a gap.
func (f *folder) replaceDeadWriters(lock *os.File) {
	names, _ := lock.Readdirnames(0)
	for _, name := range names {
		if !strings.HasPrefix(name, writerPrefix) {
			continue
		}
		if file, err := f.hold(name); err == nil {
			gap := lane{Run, allowed}.gap("an earlier run or server died or could not write, so its last events may be missing")
			if gap.When = time.Now(); f.append(laneOf(&gap), gap) == nil {
				_ = os.Remove(file.Name())
			}
			_ = file.Close()
		}
	}
	f.writer, _ = f.hold(writerPrefix + strconv.FormatInt(time.Now().UnixNano(), 36))
}

func (f *folder) hold(name string) (*os.File, error) {
	return filelock.Open(f.path(name), os.O_RDONLY|openFlags, unix.LOCK_EX|unix.LOCK_NB) // one open for writing would block a read-only remount
}

// finish takes the lock, or another recorder could take the file that is going for a dead one's.
func (f *folder) finish(whole bool) {
	defer func() { _ = f.writer.Close() }()
	if !whole || f.writer == nil {
		return
	}
	if lock, err := f.lock(); err == nil {
		_ = os.Remove(f.writer.Name())
		_ = lock.Close()
	}
}

// append leaves the file as it was if the disk is full, since the events will come again.
func (f *folder) append(l lane, events ...Event) error {
	file, err := os.OpenFile(f.path(l.newer()), os.O_RDWR|os.O_APPEND|openFlags, 0o600)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	lines, size, last := encode(events...), info.Size(), []byte{'\n'}
	if size+int64(len(lines)) >= MaxFile {
		if err := os.Rename(file.Name(), f.path(l.older())); err != nil {
			return err
		}
		return f.append(l, events...)
	}
	if _, err := file.ReadAt(last, size-1); err == nil && last[0] != '\n' {
		lines = append([]byte{'\n'}, lines...) // a crash tore the line before
	} else if _, err := os.Lstat(f.path(l.older())); size == 0 && err == nil {
		gap := l.gap(Dropped)
		gap.When = events[0].When
		lines = append(encode(gap), lines...)
	}
	if _, err = file.Write(lines); err != nil {
		_ = file.Truncate(size)
	} else if l.outcome == traded {
		_ = file.Sync() // a power cut must not take an order; writing again would count it twice
	}
	return err
}

// ToolMapEdit goes by the change time, which no editor and no cp -p can set back.
func ToolMapEdit(root layout.Root) (Event, bool) {
	var stat unix.Stat_t
	err := unix.Lstat(root.Path(layout.ToolMap), &stat)
	return Event{When: time.Unix(stat.Ctim.Unix()), Kind: Gate, What: layout.ToolMap + " was changed", Allow: true, Cause: CauseEdited, Count: 1}, err == nil
}
