// Package bare is the kernel's floor: the system calls of a fresh, checked decision, and nothing else.
package bare

import (
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
)

// decision has the names that a decision about one gate reads.
type decision struct {
	state, parent, marker, boot *byte
	files                       []*byte
	buffer                      [256]byte
}

func prepare(root string, g controlplane.Gate) *decision {
	name := func(path string) *byte { return unsafe.StringData(path + "\x00") }
	d := &decision{state: name(root + "/state"), parent: name(".."), marker: name(controlplane.MarkerFolder), boot: name(controlplane.BootIDPath)}
	d.files = []*byte{d.boot}
	for file := range (controlplane.SetOf(controlplane.EmergencyStop, g) | g.Needs()).Gates {
		d.files = append(d.files, name(file.File()))
	}
	return d
}

func open(folder uintptr, name *byte, flags uintptr) uintptr {
	fd, _, _ := syscall.RawSyscall(unix.SYS_OPENAT, folder, uintptr(unsafe.Pointer(name)), flags|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_CLOEXEC)
	return fd
}

func (d *decision) stat(folder uintptr, name *byte) {
	_, _, _ = syscall.RawSyscall6(unix.SYS_NEWFSTATAT, folder, uintptr(unsafe.Pointer(name)), uintptr(unsafe.Pointer(&d.buffer)), 0, 0, 0)
}

func (d *decision) fstat(fd uintptr) {
	_, _, _ = syscall.RawSyscall(unix.SYS_FSTAT, fd, uintptr(unsafe.Pointer(&d.buffer)), 0)
}

func (d *decision) read(fd uintptr) {
	if n, _, _ := syscall.RawSyscall6(unix.SYS_PREAD64, fd, uintptr(unsafe.Pointer(&d.buffer)), uintptr(len(d.buffer)), 0, 0, 0); int(n) <= 0 {
		panic("a bare read failed")
	}
}

// Calls prepares the calls of a reader that keeps nothing. They panic if a file cannot be read.
func Calls(root string, g controlplane.Gate) func() {
	d := prepare(root, g)
	return func() {
		folder := open(0, d.state, unix.O_PATH|unix.O_DIRECTORY)
		d.fstat(folder)
		d.stat(folder, d.parent)
		d.stat(0, d.marker)
		for _, file := range d.files {
			fd := open(folder, file, unix.O_RDONLY)
			if file != d.boot {
				d.fstat(fd)
			}
			d.read(fd)
			_, _, _ = syscall.RawSyscall(unix.SYS_CLOSE, fd, 0, 0)
		}
		_, _, _ = syscall.RawSyscall(unix.SYS_CLOSE, folder, 0, 0)
	}
}

// KeptCalls prepares those of a reader that keeps its handles: a look at each name, a read of each
// file, and the clock. They tell the runtime, as they must where a disk that hangs may not stall a whole program.
func KeptCalls(root string, g controlplane.Gate) func() {
	d := prepare(root, g)
	folder := open(0, d.state, unix.O_PATH|unix.O_DIRECTORY)
	var fds []uintptr
	for _, file := range d.files {
		fds = append(fds, open(folder, file, unix.O_RDONLY))
	}
	stat := func(folder uintptr, name *byte) {
		_, _, _ = syscall.Syscall6(unix.SYS_NEWFSTATAT, folder, uintptr(unsafe.Pointer(name)), uintptr(unsafe.Pointer(&d.buffer)), 0, 0, 0)
	}
	return func() {
		stat(0, d.state)
		stat(folder, d.parent)
		stat(0, d.marker)
		for i, file := range d.files {
			stat(folder, file)
			if n, _ := syscall.Pread(int(fds[i]), d.buffer[:], 0); n <= 0 {
				panic("a bare read failed")
			}
		}
		controlplane.Uptime()
	}
}
