package supervise

import (
	"cmp"
	"io"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/sandbox"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/text"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/timeout"
)

const (
	mostQueued = 1 << 20
	// stallLimit is how long we stay for a stream that takes nothing.
	stallLimit = time.Second
)

// output is stdout and stderr once the command is gone. It may have clogged either, so writing
// to them never waits. What is written comes after the command's last output.
type output struct {
	stdout, stderr *queuedStream
	terminal       *sandbox.Terminal
	drained        chan struct{}
}

type queuedStream struct {
	queue   chan []byte
	queued  atomic.Int64
	written chan struct{} // has a value after each write
}

func newOutput(terminal *sandbox.Terminal) *output {
	o := &output{terminal: terminal, drained: make(chan struct{})}
	go func() {
		if terminal != nil {
			<-terminal.Drain()
			terminal.Want(false)
		}
		close(o.drained)
	}()
	o.stdout, o.stderr = newQueuedStream(os.Stdout, o.drained), newQueuedStream(os.Stderr, o.drained)
	return o
}

func newQueuedStream(stream *os.File, after <-chan struct{}) *queuedStream {
	o := &queuedStream{queue: make(chan []byte, 4096), written: make(chan struct{}, 1)}
	go func() {
		<-after
		for piece := range o.queue {
			_, _ = stream.Write(piece)
			o.queued.Add(-int64(len(piece)))
			trySend(o.written, struct{}{})
		}
	}()
	return o
}

// Write drops what does not fit.
func (o *queuedStream) Write(piece []byte) (int, error) {
	if o.queued.Load() < mostQueued && len(o.queue) < cap(o.queue)-1 {
		o.queued.Add(int64(len(piece)))
		trySend(o.queue, slices.Clone(piece))
	}
	return len(piece), nil
}

func (o *output) tell(message string) {
	_, _ = io.WriteString(o.stderr, "control-gate: "+text.Lines(message)+"\n")
}

func (o *output) tidy() {
	if sandbox.IsTerminal(os.Stderr) {
		_, _ = io.WriteString(o.stderr, sandbox.Tidy)
	}
}

// pipes are streams for a command. flush is for when it is gone.
func (o *output) pipes() (streams [3]*os.File, flush func(), err error) {
	var copies sync.WaitGroup
	for fd, to := range []io.Writer{nil, o.stdout, o.stderr} {
		from, into, failure := os.Pipe()
		if err = cmp.Or(err, failure); to == nil {
			streams[fd], _ = from, into.Close() // an input that is at its end
		} else {
			streams[fd] = into
			copies.Go(func() { _, _ = io.Copy(to, from) })
		}
	}
	return streams, func() {
		for _, stream := range streams {
			_ = stream.Close()
		}
		timeout.After(stallLimit, false, func() bool { copies.Wait(); return true })
	}, err
}

// close waits while the streams take something. If patient, it waits for the terminal until a signal comes.
func (o *output) close(patient bool, signals <-chan os.Signal) {
	if patient {
		select {
		case <-o.drained:
		case <-signals:
		}
	} else {
		waitFor(o.drained, stallLimit)
	}
	if o.terminal != nil {
		o.terminal.Want(false)
	}
	for _, stream := range []*queuedStream{o.stderr, o.stdout} {
		for stream.queued.Load() > 0 && waitFor(stream.written, stallLimit) {
			continue
		}
	}
}
