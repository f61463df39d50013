// Package timeline reads the activity record and the audit log as one story.
package timeline

import (
	"cmp"
	"iter"
	"path/filepath"
	"slices"
	"time"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/activity"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/audit"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/layout"
)

// Filter selects events. Its zero value selects all.
type Filter struct {
	Agent  string
	Denied bool
	Since  time.Time
}

// passes lets through each gap in which a wanted event may have been.
func (f Filter) passes(e *activity.Event) bool {
	gap := e.Cause == activity.CauseGap
	return !e.When.Before(f.Since) &&
		(f.Agent == "" || e.Agent == f.Agent || gap && e.Agent == "") &&
		(!f.Denied || !e.Allow && e.Kind != activity.Gate || gap && e.Kind == activity.Run)
}

// Timeline is a position in an install's story, at first its beginning.
type Timeline struct {
	root    layout.Root
	filter  Filter
	sources []*source
	changes *changes       // nil if the filter lets none pass
	edits   map[int64]bool // of the tool map, by their time: every process that saw one has noted it
}

// Open reads nothing yet.
func Open(root layout.Root, filter Filter) *Timeline {
	t := &Timeline{root: root, filter: filter, edits: map[int64]bool{}}
	if filter.Agent == "" && !filter.Denied {
		t.changes = &changes{root, map[audit.Record]time.Time{}}
		t.sources = append(t.sources, &source{path: root.Path(layout.Log), parse: t.changes.parse})
	}
	for _, name := range activity.Files() {
		path := filepath.Join(root.Path(layout.Activity), name)
		t.sources = append(t.sources, &source{path: path, olderPath: path + activity.OlderSuffix, parse: parseEvent})
	}
	return t
}

// Next yields, oldest first, all that it has not yielded before.
func (t *Timeline) Next(yield func(activity.Event) bool) {
	settled(t.merge(+1, (*source).forward))(yield)
}

// Last moves a new timeline to the end, and returns its last n events, oldest first.
func (t *Timeline) Last(n int) (events []activity.Event) {
	for e := range t.merge(-1, (*source).backward) {
		if events = append(events, e); len(events) >= n {
			events = events[:n]
			break
		}
	}
	if latest, found := activity.ToolMapEdit(t.root); found {
		t.isNew(latest)
	}
	slices.Reverse(events)
	slices.SortStableFunc(events, func(a, b activity.Event) int { return a.When.Compare(b.When) })
	return slices.Collect(settled(slices.Values(events)))
}

// isNew is false for an edit of the tool map that it has been asked about before.
func (t *Timeline) isNew(e activity.Event) bool {
	if e.Cause != activity.CauseEdited {
		return true
	}
	told := t.edits[e.When.UnixNano()]
	t.edits[e.When.UnixNano()] = true
	return !told
}

// Err is the first failure to read. A file that is missing is none.
func (t *Timeline) Err() (err error) {
	for _, s := range t.sources {
		err = cmp.Or(err, s.err)
	}
	return err
}

// merge goes by time, in a direction, with one event of each source in hand.
func (t *Timeline) merge(direction int, read func(*source, func([]byte, *file) bool)) iter.Seq[activity.Event] {
	type head struct {
		activity.Event
		next func() (activity.Event, bool)
	}
	return func(yield func(activity.Event) bool) {
		var loose []activity.Event
		if t.changes != nil {
			var forget func()
			loose, forget = t.changes.unlogged()
			defer forget()
		}
		// The latest edit shows even if no tool has been asked about since.
		if edit, found := activity.ToolMapEdit(t.root); found {
			loose = append(loose, edit)
		}
		var heads []*head
		for _, s := range t.sources {
			next, stop := s.pull(read)
			defer stop()
			if e, ok := next(); ok {
				heads = append(heads, &head{e, next})
			}
		}
		for _, e := range loose {
			heads = append(heads, &head{e, func() (activity.Event, bool) { return activity.Event{}, false }})
		}
		if direction < 0 {
			slices.Reverse(heads) // so that equal times have one order
		}
		for len(heads) > 0 {
			first := slices.MinFunc(heads, func(a, b *head) int { return direction * a.When.Compare(b.When) })
			if e := first.Event; t.filter.passes(&e) && t.isNew(e) {
				if e.Allow = e.Allow && e.Cause != activity.CauseGap; !yield(e) {
					return
				}
			}
			var more bool
			if first.Event, more = first.next(); !more {
				heads = slices.DeleteFunc(heads, func(h *head) bool { return h == first })
			}
		}
	}
}

// pull parses on the caller's stack. Growing one for each source would take longer than -n 20 does.
func (s *source) pull(read func(*source, func([]byte, *file) bool)) (next func() (activity.Event, bool), stop func()) {
	nextLine, stop := iter.Pull2(func(yield func([]byte, *file) bool) { read(s, yield) })
	return func() (activity.Event, bool) {
		for line, in, more := nextLine(); more; line, in, more = nextLine() {
			if e, ok := s.parse(line, in); ok {
				return e, true
			}
		}
		return activity.Event{}, false
	}, stop
}

func parseEvent(line []byte, in *file) (activity.Event, bool) {
	e, ok := activity.Decode(line)
	if !ok {
		when := cmp.Or(in.lastTime, in.info.ModTime())
		return activity.Event{When: when, Kind: activity.Run, What: "a line of " + in.info.Name() + " is damaged", Cause: activity.CauseGap, Count: 1}, true
	}
	in.lastTime = e.When
	return e, !in.continues || e.Cause != activity.CauseGap || e.What != activity.Dropped
}
