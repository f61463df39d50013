// Package egress is a confined agent's network: a namespace with no way out but our resolver and
// our relay, which pass on what the profile lists while its gates are open.
package egress

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/account"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/hostname"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/permit"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/profile"
)

var loopback = netip.AddrFrom4([4]byte{127, 0, 0, 1})

// Namespace is one agent's network.
type Namespace struct {
	// inside runs a short job on the one thread that lives there. A socket stays in the namespace where it was made.
	inside func(job func() error) error

	file      *os.File
	rules     *rules
	publish   []uint16
	queries   *net.UDPConn
	listeners []*net.TCPListener // inside; only the inside thread may touch the list
	published []*net.TCPListener // on the host

	gates              *permit.Gates
	given              given
	outgoing, incoming limit
	asking             map[bool]limit // by whether the name is exact
}

// NewNamespace takes an empty network namespace, and does all in it that needs root.
func NewNamespace(file *os.File, p *profile.Profile) (*Namespace, error) {
	rules, err := newRules(p.Hosts)
	if err != nil {
		return nil, err
	}
	n := &Namespace{
		file: file, inside: account.KeepThread(), rules: rules, publish: p.Publish,
		given:    given{names: map[netip.Addr]map[hostname.Name]*answered{}},
		outgoing: make(limit, maxConnections), incoming: make(limit, maxConnections),
		asking: map[bool]limit{true: make(limit, maxLookups), false: make(limit, maxLookups)},
	}
	if err := n.inside(n.build); err != nil {
		return nil, fmt.Errorf("the agent's network: %w", err)
	}
	for _, port := range slices.Compact(slices.Sorted(slices.Values(p.Publish))) {
		listener, err := listen(netip.AddrPortFrom(loopback, port).String(), resetOnClose)
		if err != nil {
			return nil, fmt.Errorf("publish = [%d]: %w", port, err)
		}
		n.published = append(n.published, listener)
	}
	return n, nil
}

func (n *Namespace) build() (err error) {
	if err := unix.Setns(int(n.file.Fd()), unix.CLONE_NEWNET); err != nil {
		return err
	}
	if err := makeEveryAddressLocal(); err != nil {
		return err
	}
	// A name may lead to a low port on loopback after root is gone. If this fails, so does that connection.
	_ = os.WriteFile("/proc/sys/net/ipv4/ip_unprivileged_port_start", []byte("0"), 0)
	// The host's choice may be BBR, whose pacing slows a loopback by a third.
	_ = os.WriteFile("/proc/sys/net/ipv4/tcp_congestion_control", []byte("reno"), 0)
	if n.queries, err = listenForQueries(); err != nil {
		return err
	}
	catchAll, err := listen(fmt.Sprint(":", profile.ResolverPort), resetOnClose)
	if err != nil {
		return err
	}
	n.listeners = []*net.TCPListener{catchAll}
	for _, target := range n.rules.loopbacks() {
		listener, err := n.listenBeside(target, resetOnClose)
		if err != nil {
			return fmt.Errorf("[[host]] %s: %w", target, err)
		}
		n.listeners = append(n.listeners, listener)
	}
	if len(n.rules.all) == 0 {
		return nil
	}
	return steer(n.file, catchAll)
}

func makeEveryAddressLocal() error {
	const lo = 1 // in every namespace
	if err := netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: lo}}); err != nil {
		return err
	}
	local := func(all, source net.IP) error {
		return netlink.RouteAdd(&netlink.Route{
			LinkIndex: lo, Table: unix.RT_TABLE_LOCAL, Type: unix.RTN_LOCAL, Scope: unix.RT_SCOPE_HOST,
			Dst: &net.IPNet{IP: all, Mask: net.CIDRMask(0, 8*len(all))}, Src: source,
		})
	}
	_ = local(net.IPv6zero, nil) // without it, IPv6 is plainly absent
	return local(net.IPv4zero.To4(), loopback.AsSlice())
}

// Listen listens on the agent's 127.0.0.1.
func (n *Namespace) Listen(port uint16) (listener net.Listener, err error) {
	err = n.inside(func() (err error) {
		listener, err = n.listenBeside(netip.AddrPortFrom(loopback, port), nil)
		return err
	})
	return listener, err
}

// listenBeside must run inside. On a published port, our listener would serve the host's users.
func (n *Namespace) listenBeside(address netip.AddrPort, prepare preparation) (*net.TCPListener, error) {
	if slices.Contains(n.publish, address.Port()) {
		return nil, errors.New("this port is in publish too, which is for the agent's own servers")
	}
	return listen(address.String(), prepare)
}
