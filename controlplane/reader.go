package controlplane

import (
	"bytes"
	"errors"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	// DefaultRoot is where the control plane is installed.
	DefaultRoot = "/opt/control-plane"
	// BootIDPath is the one source of the boot id.
	BootIDPath = "/proc/sys/kernel/random/boot_id"
)

// Reader decides from the install at Root. It keeps nothing between calls, so it is safe for
// concurrent use and never stale. The zero value has no root and denies everything.
type Reader struct {
	Root string
}

// Check allows only if every one of the gates is open. An allow does not allocate.
func (r Reader) Check(gates ...Gate) Decision { return r.CheckSet(SetOf(gates...)) }

// CheckSet is Check for a set.
func (r Reader) CheckSet(gates Set) Decision {
	var state State
	r.read(&state, gates|gates.Needs(), false)
	return state.Decide(gates)
}

// State reads all six files, for showing or following them.
func (r Reader) State() *State {
	state := new(State)
	r.read(state, Positive, true)
	return state
}

// read takes the emergency stop first and needed gates before their dependents. Writers keep
// the same order, so a reader that races them cannot see a mix that never existed.
func (r Reader) read(state *State, gates Set, whole bool) {
	var buffer [MaxFileSize + 1]byte
	folder := openFolder(r.Root, "state")
	defer folder.close()

	state.Files[EmergencyStop] = folder.readGate(EmergencyStop, buffer[:])
	state.Marker = r.marker()
	if !whole && state.Stopped() {
		return
	}
	for g := range (gates & Positive).Gates {
		state.Files[g] = folder.readGate(g, buffer[:])
	}
	if whole && !state.Stopped() {
		// A stop that began meanwhile must not pass for a revoke, which gives an agent its grace.
		state.Files[EmergencyStop] = folder.readGate(EmergencyStop, buffer[:])
	}
	state.BootID = readBootID()
	state.UptimeMS = Uptime().Milliseconds() // last, so that a slow read cannot stretch a grant
}

func (f *folder) readGate(g Gate, buffer []byte) File {
	content, trouble := f.read(g.File(), buffer)
	if trouble.cause != "" {
		return File{Fault: trouble.cause, Problem: trouble.text}
	}
	return Parse(g, content)
}

// ReadConfig reads a file of etc/ into buffer, with the same trust checks as a state file.
// A file that fills the buffer is refused as too large.
func (r Reader) ReadConfig(name string, buffer []byte) ([]byte, error) {
	folder := openFolder(r.Root, "etc")
	defer folder.close()
	content, trouble := folder.read(name, buffer)
	switch {
	case trouble.cause != "":
		return nil, errors.New(trouble.text)
	case len(content) == len(buffer):
		return nil, errors.New("etc/" + name + " has more than " + strconv.Itoa(len(buffer)-1) + " bytes")
	}
	return content, nil
}

// readBootID does not insist on procfs: LXC, nspawn and gVisor mount a file of their own there.
func readBootID() BootID {
	var buffer [64]byte
	fd, err := openAt(unix.AT_FDCWD, unix.O_RDONLY|unix.O_NONBLOCK, BootIDPath)
	if err != nil {
		return BootID{}
	}
	defer closeFD(fd)
	n, err := syscall.Read(fd, buffer[:])
	if err != nil {
		return BootID{}
	}
	id, _ := parseBootID(bytes.TrimSuffix(buffer[:n], []byte("\n")))
	return id
}
