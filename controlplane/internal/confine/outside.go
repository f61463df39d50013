package confine

import (
	"bufio"
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/account"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/activity"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/helper"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/layout"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/profile"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/wall"
)

// onCloseLimit is how long the network helper may go on after the agent, to send on_close.
const onCloseLimit = 40 * time.Second

// outside is the part of a confinement that lives in run, beside the agent's PID namespace.
type outside struct {
	plan                helper.Plan
	hasServers, hasAPIs bool
	guards              profile.Guards
	warn                func(string)

	record     func(activity.Event)
	line       helper.Line
	helpers    []*os.Process
	collecting sync.WaitGroup
	err        error // the first failure to make a file
}

// Begin starts the network helper, which sends what is owed even while the run waits.
func (o *outside) Begin(record func(activity.Event)) ([]*os.File, error) {
	o.record = record
	for n, name := range []string{layout.State, layout.Etc} {
		if o.plan.Install[n], o.err = holdFolder(o.plan.Root.Path(name)); o.err != nil {
			return nil, o.err
		}
	}
	self, _ := os.Executable()
	program := o.one(os.Open(filepath.Join(filepath.Dir(self), helper.Program)))
	run, etc := o.one(wall.NewTmpfs("755")), o.one(wall.NewTmpfs("755"))
	near, far := o.two(helper.Pair())
	network := o.one(newNetwork())
	handed := []*os.File{planFile: o.one(o.plan.File()), programFile: program, networkLine: o.copyOf(near), networkNamespace: network, runMount: run, fileEvents: nil}
	files := []*os.File{far, o.events(), o.copyOf(run), o.copyOf(etc), o.copyOf(network)}
	if o.hasServers {
		ask, answer := o.two(helper.Pair())
		askOutside, answerOutside := o.two(helper.Pair())
		_, unwatched := o.two(helper.Pair()) // if this helper fails, so does on_close, which stays owed
		handed, files = append(handed, answer), append(files, ask, askOutside)
		o.start(program, helper.OnClose, unwatched, answerOutside)
	}
	handed[fileEvents] = o.events()
	keepCopies(etc, o.hasAPIs)
	o.start(program, helper.Network, files...)
	if o.err == nil {
		o.line, o.err = helper.Connect(near)
	}
	return handed, notSetUp(o.err)
}

// Vet looks for hard links, which takes as long as the folders are large.
func (o *outside) Vet() error {
	defer time.AfterFunc(2*time.Second, func() { o.warn("looking for hard links into guarded folders, which are large") }).Stop()
	return o.guards.RefuseLinks(o.plan.Entries, o.plan.Agent.UID)
}

// AwaitReady waits for the network helper.
func (o *outside) AwaitReady() error { return notSetUp(o.line.AwaitReady()) }

func notSetUp(err error) error {
	if err != nil {
		return fmt.Errorf("cannot set up the agent's network: %w", err)
	}
	return nil
}

func newNetwork() (namespace *os.File, err error) {
	err = account.OnOwnThread(func() (err error) {
		if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
			return fmt.Errorf("no network namespace (CONFIG_NET_NS): %w", err)
		}
		namespace, err = os.Open("/proc/thread-self/ns/net")
		return err
	})
	return namespace, err
}

func (o *outside) one(file *os.File, err error) *os.File {
	o.err = cmp.Or(o.err, err)
	return file
}

func (o *outside) two(first, second *os.File, err error) (_, _ *os.File) {
	return first, o.one(second, err)
}

func (o *outside) copyOf(file *os.File) *os.File {
	fd, err := unix.FcntlInt(file.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	return o.one(os.NewFile(uintptr(fd), "copy"), err)
}

func (o *outside) start(program *os.File, role helper.Role, files ...*os.File) {
	if o.err == nil {
		var process *os.Process
		process, o.err = helper.Start(program, role, o.plan, files...)
		o.helpers = append(o.helpers, process)
	}
}

// events is a pipe by which one helper's events reach the record.
func (o *outside) events() *os.File {
	from, to := o.two(os.Pipe())
	o.collecting.Go(func() {
		events := bufio.NewReader(from)
		if _, err := events.Peek(1); err == nil { // else no such helper was started
			activity.Collect(events, func(e activity.Event) {
				e.Agent = o.plan.Name
				o.record(e)
			})
		}
	})
	return to
}

// End wakes a helper that was frozen, since the orders are still to be cancelled.
func (o *outside) End() {
	_ = o.line.CloseWrite()
	for _, process := range o.helpers {
		_ = process.Signal(unix.SIGCONT)
		defer time.AfterFunc(onCloseLimit, func() { _ = process.Kill() }).Stop()
	}
	o.collecting.Wait()
}
