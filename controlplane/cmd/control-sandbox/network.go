package main

import (
	"cmp"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"

	"github.com/landlock-lsm/go-landlock/landlock"
	"golang.org/x/sys/unix"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/gateclient"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/activity"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/awake"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/egress"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/egress/keys"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/helper"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/layout"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/permit"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/privilege"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/profile"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/server"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/wall"
)

// network opens all that takes root's powers, and gives those up before it reads a byte of the agent's.
func (w work) network() error {
	events := w.next()
	defer func() { _ = events.Close() }() // run waits for this, and not for our exit, which can be slow
	recorder := activity.Forward(events)
	defer recorder.Close()
	agentsRun, ownEtc := w.next(), w.next()
	namespace, err := egress.NewNamespace(w.next(), w.profile)
	if err != nil {
		return err
	}
	gateSocket, err := listenIn(agentsRun, gateclient.DefaultSocket)
	if err != nil {
		return err
	}
	withKeys, err := w.openKeys(namespace, agentsRun)
	if err != nil {
		return err
	}
	if err := cmp.Or(agentsRun.Close(), w.restrictSelf(ownEtc)); err != nil {
		return fmt.Errorf("cannot give up root's powers: %w", err)
	}

	awake.Serve()
	gates := permit.New(w.Root, recorder.Record)
	withKeys.Serve(gates)
	defer withKeys.Close()
	go namespace.Serve(gates)
	go server.New(server.Config{Root: w.Root, Record: recorder.Record, Rules: w.profile.ToolMap(), RulesName: profile.File(w.Name)}).Serve(gateSocket)
	w.keepBeating()
	w.line.AwaitEnd(withKeys.Started)
	namespace.Drain()
	return nil
}

func (w work) openKeys(namespace *egress.Namespace, agentsRun *os.File) (_ *keys.Keys, err error) {
	config := keys.Config{Root: w.Root, Profile: w.profile, Listen: namespace.Listen, MCP: map[string]*net.UnixListener{}}
	for _, m := range w.profile.MCPs {
		if config.MCP[m.Name], err = listenIn(agentsRun, controlplane.RunFolder+"/mcp/"+m.Name+".sock"); err != nil {
			return nil, err
		}
	}
	if len(w.profile.MCPs) > 0 {
		inside, first := helper.Connect(w.next())
		outside, second := helper.Connect(w.next())
		if err := cmp.Or(first, second); err != nil {
			return nil, err
		}
		config.Inside, config.Outside = inside, outside
	}
	return keys.Open(config)
}

// listenIn makes a socket that the agent will find at this path below /run.
func listenIn(run *os.File, path string) (*net.UnixListener, error) {
	defer unix.Umask(unix.Umask(0))
	path = wall.PathIn(run, strings.TrimPrefix(path, "/run/"))
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return nil, err
	}
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: path})
	if err == nil {
		listener.SetUnlinkOnClose(false)
	}
	return listener, err
}

// restrictSelf leaves the state, the configuration and the files for resolving names to be read,
// and nothing to be written or run. The host's /etc, with its secrets, goes out of sight.
func (w work) restrictSelf(ownEtc *os.File) error {
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, ""); err != nil {
		return err
	}
	// This stays open. Otherwise procfs makes the file anew when memory is short, and Landlock does not know it.
	if _, err := unix.Open(controlplane.BootIDPath, unix.O_PATH|unix.O_CLOEXEC, 0); err != nil {
		return err
	}
	return cmp.Or(
		wall.Attach(ownEtc, "/etc"),
		privilege.Drop(privilege.UID, privilege.UID, nil, true),
		landlock.V9.BestEffort().RestrictPaths(
			landlock.RODirs(w.Root.Path(layout.State), w.Root.Path(layout.Etc), "/etc"), landlock.ROFiles(controlplane.BootIDPath)))
}
