package guardfs

import (
	"hash/maphash"
	"strconv"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

// cacheFor is how long the kernel may believe a name, a size or a listing. No decision rests on those.
const cacheFor = 900 * time.Millisecond

// stat describes a real file.
type stat struct{ unix.Statx_t }

// statAt describes the descriptor itself if name is empty.
func statAt(fd int, name string) (st stat, err error) {
	err = unix.Statx(fd, name, unix.AT_EMPTY_PATH|unix.AT_SYMLINK_NOFOLLOW|unix.AT_NO_AUTOMOUNT, unix.STATX_BASIC_STATS|unix.STATX_BTIME, &st.Statx_t)
	return st, err
}

var idSeed = maphash.MakeSeed()

// id tells a file from every other, and from a later one that gets its inode number.
func (st *stat) id() uint64 {
	return maphash.Comparable(idSeed, [...]uint64{st.device(), st.Ino, uint64(st.Btime.Sec), uint64(st.Btime.Nsec), uint64(st.kind())})
}

func (st *stat) device() uint64 { return unix.Mkdev(st.Dev_major, st.Dev_minor) }

func (st *stat) kind() uint16 { return st.Mode & unix.S_IFMT }

// version changes with the file.
func (st *stat) version() int64 { return st.Ctime.Sec*1e9 + int64(st.Ctime.Nsec) + int64(st.Size) }

// isRacy reports whether a second change could still leave the version as it is.
func (st *stat) isRacy() bool {
	var tick unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_REALTIME_COARSE, &tick)
	if st.Ctime.Nsec == 0 { // some filesystems count in steps of two seconds
		tick.Sec -= 2
	}
	return !time.Unix(st.Ctime.Sec, int64(st.Ctime.Nsec)).Before(time.Unix(tick.Unix()))
}

// describe tells the kernel about a node.
func (s *server) describe(n *node, st *stat, out *fuse.Attr) {
	n.described = st.version()
	*out = fuse.Attr{
		Ino:  st.Ino ^ (st.device()^s.nodes.device)<<40, // mounts below the folder number their files anew
		Size: st.Size, Blocks: st.Blocks, Blksize: st.Blksize, Mode: uint32(st.Mode), Nlink: st.Nlink,
		Owner: fuse.Owner{Uid: st.Uid, Gid: st.Gid},
		Atime: uint64(st.Atime.Sec), Atimensec: st.Atime.Nsec,
		Mtime: uint64(st.Mtime.Sec), Mtimensec: st.Mtime.Nsec,
		Ctime: uint64(st.Ctime.Sec), Ctimensec: st.Ctime.Nsec,
	}
	if index := n.walIndex(); index != nil {
		memory, _ := statAt(index.memory, "")
		out.Size = memory.Size
	}
}

// procPath leads to the very file that a descriptor has, whatever became of its name.
func procPath(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }

func openPath(folder int, name string) (int, error) {
	return unix.Openat(folder, name, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
}

func reopen(fd, flags int) (int, error) {
	return unix.Open(procPath(fd), flags|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
}

func closeFD(fd int) { _ = unix.Close(fd) }
