package fleet_test

import (
	"fmt"
	"strings"
	"syscall"
	"time"

	"github.com/stretchr/testify/require"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/e2e/rig"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/fleetnote"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/layout"
)

// No test outlasts the long silence. With it, only a watch or a restart brings news in time.
const (
	shortSilence = "5s"
	longSilence  = "1h"
)

// host is an install with a network namespace of its own.
type host struct {
	rig.Host
	lab           *lab
	network, port string
	follower      *rig.Process
}

// newHost has every gate open and a fleet.toml, and no follower.
func (l *lab) newHost(name, silence string) *host {
	l.hosts++
	h := &host{Host: rig.Granted(l.t), lab: l, network: newNetwork(l.t), port: fmt.Sprint("port", l.hosts)}
	l.sh(fmt.Sprintf(`ip link add %s up master bridge0 type veth peer name wire netns %s
		nsenter --net=%[2]s sh -ec 'ip address add 10.0.0.%d/24 dev wire; ip link set wire up'`, h.port, h.network, 10+l.hosts)).OK()
	rig.Write(l.t, h.Path(fleetnote.Config), l.config(name)+`silence = "`+silence+`"`)
	return h
}

func (l *lab) join(name, silence string) *host {
	h := l.newHost(name, silence)
	h.follow()
	h.RequireOpen(rig.AllGates...)
	return h
}

func (h *host) fleetCommand(args ...string) []string {
	return append([]string{"nsenter", "--net=" + h.network}, h.Command("control-fleet", args...)...)
}

func (h *host) fleet(args ...string) rig.Result { return rig.Run(h.T, h.fleetCommand(args...)...) }

func (h *host) agentCommand() []string {
	return h.Command("control-gate", "run", "--user", rig.Agent, "--", "sh", "-c", "echo started; sleep 600")
}

func (h *host) follow() {
	began := controlplane.Uptime() // before the start, since the first proof may be the only one
	h.follower = rig.Start(h.T, h.fleetCommand("follow")...)
	h.awaitProofSince(began)
}

func (h *host) unfollow() {
	h.follower.Signal(syscall.SIGTERM)
	h.follower.Wait().OK()
}

// cut drops every packet, with no sign to either end.
func (h *host) cut()     { h.lab.sh("ip link set " + h.port + " nomaster").OK() }
func (h *host) connect() { h.lab.sh("ip link set " + h.port + " master bridge0").OK() }

func (h *host) await(what string, met func(fleetnote.Link) bool) {
	h.T.Helper()
	rig.Until(h.T, what, func() bool {
		require.True(h.T, h.follower.Running(), h.follower.Said())
		return met(fleetnote.ReadLink(layout.Root(h.Root)))
	})
}

// awaitProof waits for a proof that was begun after this call.
func (h *host) awaitProof() {
	h.T.Helper()
	h.awaitProofSince(controlplane.Uptime())
}

func (h *host) awaitProofSince(began time.Duration) {
	h.T.Helper()
	h.await("a new proof", func(link fleetnote.Link) bool {
		note, _ := fleetnote.Load(layout.Root(h.Root))
		return link.Up && note.SinceMS >= began.Milliseconds()
	})
}

func (h *host) awaitNoStop() {
	h.T.Helper()
	h.await("the end of the fleet stop", func(link fleetnote.Link) bool { return link.Up && link.Stop == nil })
}

// awaitStop waits until the host is stopped, and the log's last word on the stop has these pieces.
func (h *host) awaitStop(pieces ...string) {
	h.T.Helper()
	var last string
	rig.Until(h.T, "the host's stop", func() bool {
		for _, record := range h.Log() {
			if line := strings.Join(record, " | "); strings.Contains(line, " | emergency_stop | ") {
				last = line
			}
		}
		return h.State().Stopped() && strings.Contains(last, " | fleet")
	})
	for _, piece := range pieces {
		require.Contains(h.T, last, piece)
	}
	h.RequireOpen()
}

func (h *host) resume() rig.Result { return h.Ctl("resume", "--why", "test") }
