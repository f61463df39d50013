package helper

import (
	"encoding/json"
	"io"
	"math"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/account"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/layout"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/profile"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/wall"
)

// Program is the helpers' one program, beside control-gate.
const Program = "control-sandbox"

// Authorities is the file in the network helper's /etc with the certificates that the host trusts.
const Authorities = "authorities.pem"

// Role is a helper's job, and its argument.
type Role string

// The roles.
const (
	Files   Role = "files"    // serves the guarded folders
	Network Role = "network"  // serves hosts, APIs, MCP filters and the agent's gate socket
	Servers Role = "servers"  // starts MCP servers
	OnClose Role = "on-close" // starts them for on_close, and so outlives the agent
)

// Plan is what run has read and checked, once, for all of its processes.
type Plan struct {
	Root    layout.Root
	Name    string
	Source  []byte
	Agent   account.Account
	Entries profile.Entries
	Command []string
	Folders []wall.Folder
	Install [2]HeldFolder // state/ and etc/, as they were before the wait for the gates
}

// HeldFolder says which folder a path led to.
type HeldFolder struct {
	Path          string
	Device, Inode uint64
}

// File holds the plan in memory.
func (p Plan) File() (*os.File, error) {
	fd, err := unix.MemfdCreate("plan", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(fd), "plan")
	return file, json.NewEncoder(file).Encode(p)
}

// ReadPlan reads such a file, and closes it.
func ReadPlan(file *os.File) (p Plan, err error) {
	defer func() { _ = file.Close() }()
	err = json.NewDecoder(io.NewSectionReader(file, 0, math.MaxInt32)).Decode(&p)
	return p, err
}

// Start starts a helper from the open program, so that an upgrade cannot mix two releases in one
// run. The helper gets its plan as descriptor 4 and then the files, which are closed here.
func Start(program *os.File, role Role, plan Plan, files ...*os.File) (*os.Process, error) {
	planFile, err := plan.File()
	if err != nil {
		return nil, err
	}
	files = append([]*os.File{planFile}, files...)
	defer func() {
		for _, file := range files {
			_ = file.Close()
		}
	}()
	attributes := &syscall.SysProcAttr{Setsid: true}
	if role == Network {
		attributes.Cloneflags = unix.CLONE_NEWNS
	}
	// Without standard streams, Go opens /dev/null for them.
	return os.StartProcess("/proc/self/fd/3", []string{Program, string(role)},
		&os.ProcAttr{Dir: "/", Env: []string{}, Sys: attributes, Files: append([]*os.File{nil, nil, nil, program}, files...)})
}

// Inherited hands out a helper's descriptors, in the order in which Start got them.
func Inherited() (next func() *os.File) {
	_ = unix.Close(3)
	fd := 3
	return func() *os.File {
		fd++
		unix.CloseOnExec(fd)
		return os.NewFile(uintptr(fd), "inherited")
	}
}
