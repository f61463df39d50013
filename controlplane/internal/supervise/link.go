package supervise

import (
	"encoding/json"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/gateclient"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/sandbox"
)

const (
	beatInterval = 500 * time.Millisecond
	// frozenAfter leaves time to end the run within two seconds.
	frozenAfter = 1700 * time.Millisecond
)

// plan is the first message to a supervisor, which looks at no gate before it has one.
type plan struct {
	Sandbox    sandbox.Sandbox
	Cgroup     sandbox.Cgroup
	Background bool // see sandbox.Command
	Handler    bool // the command is --on-close, which no gate ends
}

// order goes to the supervisor. Each is a sign of life, and gets an empty report as its answer.
type order struct {
	Signal    syscall.Signal `json:",omitzero"` // pass this on
	Suspended bool           `json:",omitzero"` // expect no sign of life until the next order
	Resume    bool           `json:",omitzero"` // continue the command
	Keys      bool           `json:",omitzero"` // before that, bring it to the foreground
}

// report comes from the supervisor.
type report struct {
	Forking bool           `json:",omitzero"` // from now on the command may be running
	Started bool           `json:",omitzero"`
	Stopped syscall.Signal `json:",omitzero"` // this stopped the command
	End     *ending        `json:",omitzero"` // the last report
}

// ending says why nothing runs any more.
type ending struct {
	Code    int
	Denial  gateclient.Verdict // has a cause if that refused or ended the command
	Failure string             // why it could not be started
}

// link is one end of the socket between the two processes.
type link struct {
	*os.File
	decoder *json.Decoder
}

func newLink(fd int) link {
	unix.CloseOnExec(fd)
	_ = unix.SetNonblock(fd, true) // so that waiting takes no thread
	file := os.NewFile(uintptr(fd), "link")
	return link{file, json.NewDecoder(file)}
}

// send ignores a link that is gone, which its reader will notice.
func send[T plan | order | report](l link, message T) { _ = json.NewEncoder(l).Encode(message) }

// receive closes its channel at the link's end.
func receive[T order | report](l link) <-chan T {
	messages := make(chan T, 16)
	go func() {
		defer close(messages)
		for {
			var message T
			if l.decoder.Decode(&message) != nil {
				return
			}
			messages <- message
		}
	}()
	return messages
}
