package server

import (
	"sync"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/layout"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/watch"
)

// changes wakes all watching connections from one inotify handle, and sleeps while there are none.
type changes struct {
	root      layout.Root
	mutex     sync.Mutex
	listeners map[chan<- struct{}]bool
	running   bool
}

func (c *changes) subscribe(wake chan<- struct{}) (unsubscribe func()) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.listeners[wake] = true
	if !c.running {
		c.running = true
		go c.run(watch.New(c.root))
	}
	return func() {
		c.mutex.Lock()
		defer c.mutex.Unlock()
		delete(c.listeners, wake)
	}
}

func (c *changes) run(watcher *watch.Watcher) {
	defer watcher.Close()
	for c.wakeAll() {
		watcher.Wait(c.root.Reader().State())
	}
}

func (c *changes) wakeAll() (anyone bool) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	for wake := range c.listeners {
		select {
		case wake <- struct{}{}:
		default: // it has a wake-up pending
		}
	}
	c.running = len(c.listeners) > 0
	return c.running
}
