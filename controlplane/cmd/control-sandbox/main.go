// Command control-sandbox is each of the helpers that control-gate run --profile starts. They
// live here so that the hook links no FUSE, HTTP or TLS.
package main

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"slices"

	"golang.org/x/sys/unix"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/activity"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/cli"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/guardfs"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/helper"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/permit"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/profile"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/sandbox"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/starter"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/watch"
)

const program cli.Program = helper.Program

// work is what every role starts from.
type work struct {
	helper.Plan
	profile *profile.Profile
	line    helper.Line
	next    func() *os.File // the role's further descriptors, in order
}

func main() {
	roles := map[helper.Role]func(work) error{helper.Files: work.files, helper.Network: work.network, helper.Servers: work.servers, helper.OnClose: work.onClose}
	if slices.Contains(os.Args, "--version") {
		os.Exit(program.Print(program.Version()))
	} else if len(os.Args) != 2 || roles[helper.Role(os.Args[1])] == nil {
		program.Warn("this program serves a confined agent; start one with: control-gate run --profile NAME")
		os.Exit(cli.WrongUsage)
	}
	// A helper serves the agent through its grace. Ignoring these would pass on to an MCP server.
	signal.Notify(make(chan os.Signal, 1), unix.SIGTERM, unix.SIGINT, unix.SIGHUP)
	sandbox.NameThreads(helper.Program)
	w := work{next: helper.Inherited()}
	plan, err := helper.ReadPlan(w.next())
	line, lineErr := helper.Connect(w.next())
	if err := errors.Join(err, lineErr); err != nil {
		os.Exit(program.Exit(err))
	}
	w.Plan, w.line = plan, line
	if w.profile, err = profile.Parse(plan.Name, plan.Source); err == nil {
		err = roles[helper.Role(os.Args[1])](w)
	}
	line.Report(err)
}

func (w work) files() error {
	recorder := activity.Forward(w.next())
	defer recorder.Close()
	for n := range w.Folders {
		w.Folders[n].Fuse, w.Folders[n].Backing = w.next(), w.next()
	}
	return guardfs.Serve(guardfs.Config{Agent: w.Agent, Folders: w.Folders, Gates: permit.New(w.Root, recorder.Record), Beat: w.line.Beat})
}

func (w work) servers() error {
	terminated, stop := signal.NotifyContext(context.Background(), unix.SIGTERM)
	defer stop()
	return w.startServers(terminated)
}

// onClose outlasts a SIGTERM to the whole service.
func (w work) onClose() error { return w.startServers(context.Background()) }

func (w work) startServers(terminated context.Context) error {
	requests, err := helper.Connect(w.next())
	if err != nil {
		return err
	}
	w.keepBeating()
	return starter.Serve(terminated, requests, w.profile.MCPs)
}

func (w work) keepBeating() {
	w.line.Beat()
	watch.Every(helper.BeatEvery, w.line.Beat)
}
