package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"

	"github.com/coreos/go-systemd/v22/daemon"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/gateclient"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/activity"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/awake"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/cli"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/layout"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/server"
)

func (o options) socketPath() string { return cmp.Or(o.socket, gateclient.DefaultSocket) }

// vetClient refuses a --root that would be ignored, since the answer may be another install's.
func (o options) vetClient(command string) error {
	if o.socket == "" && o.Root != controlplane.DefaultRoot {
		return errors.New(command + " asks a server and reads no install; name that install's server with --socket")
	}
	return o.Only(command, "socket")
}

func check(o options, names []string) int {
	gates, err := controlplane.ParseSet(names)
	if err = cmp.Or(err, o.vetClient("check")); err != nil {
		return program.Misuse(err)
	}
	client := gateclient.Client{Socket: o.socketPath()}
	if verdict := client.CheckSet(gates); !verdict.Allow {
		program.Warn("denied (" + string(verdict.Cause) + "): " + verdict.Reason)
		return cli.Failed
	}
	return cli.OK
}

func serve(o options, words []string) int {
	if err := cmp.Or(cli.NoMore(words), o.Only("serve", "socket")); err != nil {
		return program.Misuse(err)
	}
	if err := o.Root.RequireReadable(); errors.Is(err, layout.ErrNeedsRoot) {
		return program.Exit(err)
	} else if err != nil {
		program.Warn(err.Error() + "; until there is one, every answer is no")
	}
	awake.Serve()
	debug.SetGCPercent(25) // the heap is tiny, and would otherwise fill 4 MB with garbage
	ended, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	defer stop()
	listener, err := server.Listen(o.socketPath())
	if errors.Is(err, os.ErrPermission) {
		return program.Exit(fmt.Errorf("%w; name a place that you can write with --socket", err))
	} else if err != nil {
		return program.Exit(err)
	}
	program.Warn("listening on " + listener.Addr().String())
	_, _ = daemon.SdNotify(true, daemon.SdNotifyReady)
	recorder := activity.Open(o.Root)
	defer recorder.Close()
	go server.New(server.Config{Root: o.Root, Record: recorder.Record}).Serve(listener)
	<-ended.Done()
	return program.Exit(listener.Close())
}
