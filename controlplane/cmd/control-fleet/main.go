// Command control-fleet stops every host with one command, through etcd. It can open no gate.
package main

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"strconv"
	"strings"
	"syscall"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/cli"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/fleet"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/layout"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/screen"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/text"
)

const program cli.Program = "control-fleet"

const help = `Stop every host with one command. Grants stay local.

Usage: control-fleet COMMAND [--root DIR] [--config FILE]

  stop [WORDS...]    stop every host, this one first, and list who has confirmed
  clear --why TEXT   end the fleet stop; each host then needs its own resume
  status             every host that has followed, with its gates
  forget HOST        drop a host from that list
  follow             the service on each host
  expire             for its unit: stop this host unless a follower returns in time

  --root DIR         the install (default /opt/control-plane)
  --config FILE      an operator's own settings, in place of DIR/etc/fleet.toml

Exit codes: 0 done, 1 refused or failed, 2 wrong usage, 3 stopped but not confirmed by all.
`

// app is what all commands share.
type app struct {
	root   layout.Root
	config string
}

func main() {
	cli.JoinRootsGroup()
	if args, isStop := cli.CutCommand("stop", os.Args[1:], []string{"clear", "status", "forget", "follow", "expire", "help"}); isStop {
		os.Exit(stop(args))
	}
	os.Exit(execute())
}

func execute() int {
	var a app
	flags := program.NewFlags()
	flags.Func("config", "", cli.NonEmpty(&a.config))
	why := flags.String("why", "", "")
	words, err := flags.Words(os.Args[1:])
	if err != nil {
		return flags.Answer(err, help)
	} else if len(words) == 0 {
		return program.Misuse(errors.New("name a command: stop, clear, status, forget or follow"))
	}
	a.root = flags.Root
	command, words := words[0], words[1:]
	var run func() error
	takes := []string{"config"}
	switch command {
	case "help":
		return program.Print(help)
	case "follow":
		run, takes = a.follow, nil
	case "expire":
		run, takes = func() error { return fleet.Expire(a.root, program.Warn) }, nil
	case "status":
		run = a.connected(status)
	case "clear":
		if strings.TrimSpace(*why) == "" || strings.HasPrefix(*why, "--") {
			return program.Misuse(errors.New("clear needs a reason: control-fleet clear --why REASON"))
		}
		run, takes = a.connected(func(c *fleet.Cluster) (string, error) { return clearStop(c, *why) }), append(takes, "why")
	case "forget":
		if len(words) == 0 {
			return program.Misuse(errors.New("name the host to forget"))
		}
		host := words[0]
		run, words = a.connected(func(c *fleet.Cluster) (string, error) { return "Forgot " + text.Line(host) + ".\n", c.Forget(host) }), words[1:]
	default:
		shout("NOT STOPPED", errors.New("unknown command "+strconv.Quote(command)+"; to stop every host: control-fleet stop\nSee: control-fleet --help"))
		return cli.WrongUsage
	}
	if err := errors.Join(cli.NoMore(words), flags.Only(command, takes...)); err != nil {
		return program.Misuse(err)
	}
	return program.Exit(run())
}

func (a app) follow() error {
	runtime.GOMAXPROCS(2)
	debug.SetGCPercent(25) // the default lets a heap of 1 MB grow to 4
	signal.Ignore(syscall.SIGPIPE, syscall.SIGHUP)
	ctx, cancel := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	defer cancel()
	return fleet.Follow(ctx, a.root, program.Warn)
}

// connected makes a command of a question to etcd.
func (a app) connected(ask func(*fleet.Cluster) (string, error)) func() error {
	return func() error {
		cluster, err := fleet.Connect(a.root, a.config)
		if err != nil {
			return err
		}
		answer, err := ask(cluster)
		if err == nil {
			_, err = os.Stdout.WriteString(answer)
		}
		return err
	}
}

func shout(headline string, cause error) {
	_, _ = os.Stderr.WriteString(screen.StyleFor(os.Stderr).Alarm(headline) + "\n")
	program.Warn(cause.Error())
}
