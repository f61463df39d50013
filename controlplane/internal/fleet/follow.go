package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
	"go.etcd.io/etcd/api/v3/mvccpb"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/advice"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/fleetnote"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/layout"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/watch"
)

const (
	retryPause  = 250 * time.Millisecond
	maxWatchdog = 10 * time.Second
)

// follower decides in one goroutine, which never waits for the network.
type follower struct {
	*Cluster
	host
	heard    int64     // the newest revision in the news
	echoes   chan echo // nil unless a report is under way
	sent     Report
	nextBeat time.Duration // uptime
}

// Follow turns fleet stops into local ones, until ctx ends or the host leaves its fleet.
func Follow(ctx context.Context, root layout.Root, say func(string)) error {
	if err := advice.RequireTrueView(root); err != nil {
		return err
	}
	cluster, err := Connect(root, "")
	if !fleetnote.Joined(root) {
		return err
	} else if err := fleetnote.Lock(root); err != nil {
		return err
	}
	f := &follower{Cluster: cluster, host: host{root: root, say: say}}
	if err == nil {
		err = cluster.requirePrivate()
	}
	if err != nil {
		f.keepStopped(byItself("the follower cannot start: " + err.Error()))
		return err
	}
	f.recall(f.Silence)
	say("following as " + f.Host)
	_, _ = daemon.SdNotify(false, fmt.Sprintf("READY=1\nWATCHDOG_USEC=%d", min(max(f.Silence/2, time.Second), maxWatchdog).Microseconds()))
	return f.run(ctx)
}

func (f *follower) run(ctx context.Context) error {
	wake, watcher := make(chan struct{}), watch.New(f.root)
	go func() {
		for {
			watcher.Wait(new(controlplane.State))
			wake <- struct{}{}
		}
	}()
	news := make(chan *mvccpb.KeyValue)
	for _, member := range f.members { // so that none can delay a stop
		go f.listen(member, news)
	}
	for !hasLeft(f.root) {
		f.enforce()
		f.reportIfDue()
		select {
		case <-ctx.Done():
			return nil
		case key := <-news:
			f.takeNews(key)
		case e := <-f.echoes:
			f.takeEcho(e)
		case <-wake:
			_, _ = daemon.SdNotify(false, daemon.SdNotifyWatchdog)
		}
	}
	f.say(fleetnote.Config + " is gone, so this host has left its fleet")
	return fleetnote.Forget(f.root)
}

func (f *follower) takeNews(key *mvccpb.KeyValue) {
	if key != nil && key.ModRevision <= max(f.heard, f.note.Seen.Changed) {
		return // another member was quicker
	}
	f.heard, f.nextBeat = max(f.heard, key.GetModRevision()), 0
	if stopIn(key) != nil {
		f.obey(key)
		f.echoes = nil // an answer that is under way may be older than this stop
	}
}

// obey stops the host once for each stop, so that each gets its record.
func (f *follower) obey(key *mvccpb.KeyValue) {
	if stop := stopIn(key); stop == nil {
		f.note.Stop = nil
	} else if f.note.Stop == nil || *stop != *f.note.Stop || key.ModRevision != f.note.Seen.Changed {
		f.note.Stop = stop
		f.stop(*stop)
	}
	f.note.Seen = seenAs(f.note.Seen, key)
}

func (f *follower) reportIfDue() {
	state, now := f.root.Reader().State(), controlplane.Uptime()
	report := Report{Follower: f.note.Follower, SilenceMS: f.note.SilenceMS, Obeyed: f.note.Seen.Changed, Open: state.Open().String()}
	report.Stopped = state.Stopped() && f.failed == nil // a state that cannot be read looks stopped too
	report.Owed, report.Sending = owedCancels(f.root)
	if f.echoes != nil || report == f.sent && now < f.nextBeat {
		return
	}
	echoes := make(chan echo, 1)
	f.echoes, f.sent, f.nextBeat = echoes, report, now+f.Silence/beatsPerSilence
	go func() {
		if report.Stopped {
			report.Left = endAgents(f.root)
		}
		report.When = time.Now().UTC()
		echoes <- f.beat(report)
	}()
}

func (f *follower) takeEcho(e echo) {
	f.echoes = nil
	if e.err != nil || e.agentsLeft {
		f.nextBeat = min(f.nextBeat, controlplane.Uptime()+time.Second)
	}
	if e.err == nil {
		e.err = f.judge(e)
	}
	problem := ""
	if e.err != nil {
		problem = e.err.Error()
	}
	if problem != f.note.Problem || e.err == nil && !f.note.Proved {
		f.say(cmp.Or(problem, "a fleet stop would reach this host"))
	}
	if f.note.Problem = problem; e.err == nil {
		f.note.Proved, f.note.SinceMS = true, e.sent.Milliseconds()
	}
}

// judge acts on an answer. An error means that it proves nothing.
func (f *follower) judge(e echo) error {
	f.enforce() // a proof that comes too late, as after a suspend, undoes no silence
	gap := breakIn(f.note.Seen, e.seen, e.held.revision)
	if gap != "" && stopIn(e.stop) == nil {
		f.stop(byItself(gap))
	}
	f.obey(e.stop)
	if f.note.Seen = e.seen; gap != "" {
		f.heard = 0
	} else if f.note.Proved && e.held.Follower != "" && e.held.Follower != f.note.Follower {
		err := errors.New("another host reports as " + f.Host + ", and could confirm a stop in this one's place")
		f.keepStopped(byItself(err.Error()))
		return err
	}
	return nil
}
