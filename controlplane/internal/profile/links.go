package profile

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
)

// RefuseLinks finds a guarded file with a second name under weaker rules, which the agent's user could write.
func (g Guards) RefuseLinks(own Entries, uid int) error {
	if err := g.refuseLinksFrom(Scratch, own, uid); err != nil {
		return err
	}
	return g.refuseLinksFrom(Guarded, own, uid)
}

// refuseLinksFrom searches both sides at once. When one has proved to hold no link, it does not
// wait for the other, which may be huge or on a disk that hangs.
func (g Guards) refuseLinksFrom(weak Access, own Entries, uid int) error {
	searching, stop := context.WithCancel(context.Background())
	defer stop()
	weaker, stricter, finished := newSearch(searching, uid), newSearch(searching, uid), make(chan *search, 2)
	go func() { finished <- weaker.run(func(a Access) bool { return a == weak }, own) }()
	go func() {
		finished <- stricter.run(func(a Access) bool { return a.IsGuarded() && a > weak }, slices.Collect(maps.Values(g))...)
	}()
	for range cap(finished) {
		if len((<-finished).devices) == 0 {
			return nil
		}
	}
	for id, link := range weaker.linked {
		if guarded, found := stricter.linked[id]; found {
			return fmt.Errorf("%s is a hard link to %s, which is %s, so the agent could change that under weaker rules; remove the link, or put a copy in its place",
				link.path(), guarded.path(), guarded.access)
		}
	}
	return cmp.Or(weaker.doubtBeside(stricter), stricter.doubtBeside(weaker))
}

// doubtBeside is about a folder that could not be searched, on a filesystem where the other side may have a link.
func (s *search) doubtBeside(other *search) error {
	for device, err := range s.unsearched {
		if device == anyDevice || other.devices[device] {
			return err
		}
	}
	return nil
}
