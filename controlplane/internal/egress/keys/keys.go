// Package keys lets an agent use HTTP APIs and MCP servers whose keys it never sees, while the
// gates allow it, and sends their on_close when the gates close.
package keys

import (
	"fmt"
	"net"
	"sync"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/helper"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/layout"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/permit"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/profile"
)

// Config is what a run gives to Open.
type Config struct {
	Root    layout.Root
	Profile *profile.Profile
	Listen  func(port uint16) (net.Listener, error) // on the agent's loopback
	MCP     map[string]*net.UnixListener            // by the server's name

	// Each leads to a starter. A stop kills the servers of the first; the second is for on_close.
	Inside, Outside helper.Line
}

// Keys are one run's APIs and MCP servers.
type Keys struct {
	guards   []*guard
	services []func()
}

// Open does all that needs root.
func Open(c Config) (*Keys, error) {
	k := &Keys{}
	for _, entry := range c.Profile.APIs {
		a, err := openAPI(c, entry)
		if err != nil {
			return nil, fmt.Errorf("the API %s: %w", entry.Name, err)
		}
		k.guards, k.services = append(k.guards, a.guard), append(k.services, a.serve)
	}
	for number, entry := range c.Profile.MCPs {
		m, err := openMCP(c, number)
		if err != nil {
			return nil, fmt.Errorf("the MCP server %s: %w", entry.Name, err)
		}
		k.guards, k.services = append(k.guards, m.guard), append(k.services, m.serve)
	}
	return k, nil
}

// Serve sends what is owed and starts answering. It returns at once.
func (k *Keys) Serve(gates *permit.Gates) {
	go trusted.pool() // so that the first order does not wait for it
	for n, g := range k.guards {
		g.takeOver(gates)
		go k.services[n]()
	}
}

// Started says that the agent runs. From now on a closing is followed by on_close, whether or not
// the agent has used the key.
func (k *Keys) Started() {
	for _, g := range k.guards {
		if len(g.onClose) > 0 {
			watcher := g.gates.Watcher()
			g.look() // now, so that no closing can come first
			go g.follow(watcher)
		}
	}
}

// Close returns when the gated requests have ended and every on_close that is due is settled.
// If the gates are still open, none is due: it is owed from the moment that they close.
func (k *Keys) Close() {
	var closing sync.WaitGroup
	for _, g := range k.guards {
		closing.Go(g.close)
	}
	closing.Wait()
}
