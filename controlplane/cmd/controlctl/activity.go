package main

import (
	"bufio"
	"cmp"
	"iter"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/activity"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/cli"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/screen"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/timeline"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/watch"
)

type activityOptions struct {
	timeline.Filter
	last                    int // or -1 for all
	summary, follow, asJSON bool
}

func (a *app) activityCommand() *cobra.Command {
	o := activityOptions{last: -1}
	command := &cobra.Command{
		Use:   "activity",
		Short: "Show what agents did and were refused",
		Long: `Show what agents did and were refused, with the gates' changes and the starts and
ends of runs, oldest first. A TIME is written as for audit show, but is local
time, as on this screen, unless it has a zone.`,
		Example: `  sudo controlctl activity --since 12h --summary
  sudo controlctl activity --agent hermes --denied -n 20
  sudo controlctl activity --follow --json -n 0`,
		Args: cobra.NoArgs,
		Run:  a.reading(func() error { return a.showActivity(o) }),
	}
	flags := command.Flags()
	flags.Func("agent", "only this profile's or user's `NAME`", once(cli.NonEmpty(&o.Agent)))
	flags.BoolVar(&o.Denied, "denied", false, "only denials, and runs that a gate refused or ended")
	flags.Func("since", "only from this `TIME` on", timeFlag(&o.Since, new(time.Time), time.Local))
	flags.FuncP("lines", "n", "only the last `N` that match", countFlag(&o.last, 0))
	flags.BoolVar(&o.summary, "summary", false, "add up, on one screen")
	flags.BoolVarP(&o.follow, "follow", "f", false, "go on printing what happens")
	flags.BoolVar(&o.asJSON, "json", false, "print one JSON object for each line")
	command.MarkFlagsMutuallyExclusive("summary", "follow")
	return command
}

func (a *app) showActivity(o activityOptions) error {
	story, wording, out := timeline.Open(a.root, o.Filter), &screen.Activity{Root: a.root}, bufio.NewWriter(os.Stdout)
	events, render := iter.Seq[activity.Event](story.Next), wording.Line
	if o.last >= 0 {
		events = slices.Values(story.Last(o.last))
	}
	if o.asJSON {
		render = wording.JSON
	}
	if o.summary {
		folded := timeline.Fold(events)
		if events = slices.Values(folded); !o.asJSON && folded != nil {
			_, err := os.Stdout.WriteString(screen.Summary(folded))
			return cmp.Or(story.Err(), err)
		}
	}
	for found := false; ; events = story.Next {
		wording.State = a.root.Reader().State()
		for e := range events {
			if _, err := out.WriteString(render(e)); err != nil {
				return err
			}
			found = true
		}
		if err := cmp.Or(out.Flush(), story.Err()); err != nil || !o.follow {
			if err == nil && !found && !o.asJSON {
				program.Warn("nothing that matches is on record")
			}
			return err
		}
		time.Sleep(watch.Interval)
	}
}
