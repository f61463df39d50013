package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/cli"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/fleet"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/screen"
)

// headStart is how long this host's disk may hold up the stop of all others.
const headStart = 100 * time.Millisecond

const unconfirmed = 3

func stop(args []string) int {
	signal.Ignore(syscall.SIGPIPE, syscall.SIGHUP, syscall.SIGINT)
	a := app{root: controlplane.DefaultRoot}
	why, err := cli.StopReason(args, map[string]func(string) error{
		"--root": a.root.Set, "--config": func(path string) error { a.config = path; return nil },
	})
	if err != nil {
		shout("NOT STOPPED", err)
		return cli.Failed
	} else if why == "--help" {
		program.Print(help)
		shout("NOT STOPPED", errors.New("that was only the help; to stop every host: control-fleet stop"))
		return cli.WrongUsage
	}

	local := make(chan error, 1)
	headStarted, goOn := context.WithTimeout(context.Background(), headStart)
	go func() {
		local <- a.stopThisHost(why, goOn)
		goOn()
	}()
	cluster, err := fleet.Connect(a.root, a.config)
	<-headStarted.Done()
	var revision int64
	if err == nil {
		revision, err = cluster.Stop(why)
	}
	code := cli.Failed
	if err != nil {
		shout("FLEET NOT STOPPED", fmt.Errorf("%w\nRepeat this, or run controlctl stop on each host", err))
	} else {
		code = awaitHosts(cluster, revision)
	}
	if err := <-local; err != nil {
		shout("THIS HOST IS NOT CONFIRMED", err)
		return cmp.Or(code, unconfirmed)
	}
	return code
}

// stopThisHost has nothing to do on a machine without an install.
func (a app) stopThisHost(why string, closed func()) error {
	if !a.root.IsInstall() {
		return nil
	}
	err := fleet.StopHost(a.root, why, program.Warn, closed)
	if err == nil {
		fmt.Println("This host is stopped.")
	}
	fmt.Print(screen.OwedNow(a.root, screen.StyleFor(os.Stdout), program.Warn))
	return err
}

func awaitHosts(cluster *fleet.Cluster, revision int64) int {
	hosts, err := cluster.Await(revision)
	if err != nil {
		shout("NOT CONFIRMED", fmt.Errorf("the fleet stop is set, but the hosts cannot be listed: %w", err))
		return unconfirmed
	}
	missing := len(slices.DeleteFunc(slices.Clone(hosts), func(host fleet.Host) bool { return host.Confirms(revision) }))
	fmt.Printf("%s%s %d of %d hosts have confirmed.\n", table(hosts, revision), screen.StyleFor(os.Stdout).Alarm("FLEET STOP SET."), len(hosts)-missing, len(hosts))
	if len(hosts) == 0 {
		program.Warn("the stop may have reached no host; check endpoints and prefix")
		return unconfirmed
	} else if missing > 0 {
		program.Warn("a host that is cut off stops itself after its silence; check with: control-fleet status")
		return unconfirmed
	}
	return cli.OK
}
