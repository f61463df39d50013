package main

import (
	"bufio"
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/audit"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/cli"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/screen"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/text"
)

func (a *app) auditCommand() *cobra.Command {
	return group(&cobra.Command{
		Use:   "audit",
		Short: "Read and check the audit log",
		Example: `  sudo controlctl audit show -n 20
  sudo controlctl audit verify`,
	}, a.showCommand(), a.verifyCommand(), a.headCommand(), a.acceptCommand())
}

func (a *app) verifyCommand() *cobra.Command {
	var kept []audit.Checkpoint
	command := &cobra.Command{
		Use:   "verify",
		Short: "Check that no line was edited, cut or reordered",
		Example: `  sudo controlctl audit verify
  sudo controlctl audit verify --head "$(cat head-from-last-week)"`,
		Args: cobra.NoArgs,
		Run: a.reading(func() error {
			report, err := audit.Verify(a.root, kept...)
			if err != nil {
				return err
			}
			for _, accepted := range report.Breaks {
				say("accepted break: " + screen.Entry(audit.Entry{Record: &accepted}))
			}
			if report.Unsealed > 0 {
				say(fmt.Sprintf("unsealed: %d lines after the head; the next write seals them\n", report.Unsealed))
			}
			if report.Torn {
				say("torn: the last line has no end; the next write closes it off\n")
			}
			if len(report.Damage) > 0 {
				return fmt.Errorf("the audit log is DAMAGED:\n  %s\nCopy audit/ off the host, and find out what happened.\n"+
					"Then: %s\nA head that you saved earlier goes on failing if it covers the damage",
					strings.Join(report.Damage, "\n  "), a.ctl("audit accept --why REASON"))
			}
			say("The audit log verifies up to " + report.Head.String() + "\n")
			return nil
		}),
	}
	command.Flags().Func("head", "also check against `N:HASH`, as audit head printed it earlier", func(typed string) error {
		checkpoint, err := audit.ParseCheckpoint(typed)
		kept = append(kept, checkpoint)
		return err
	})
	return command
}

func (a *app) headCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "head",
		Short:   "Print N:HASH, to keep off the host",
		Long:    "Print N:HASH, the SHA-256 of the log's first N lines, to keep off the host.",
		Example: `  ssh host sudo controlctl audit head >> heads.txt`,
		Args:    cobra.NoArgs,
		Run: a.reading(func() error {
			checkpoint, err := audit.Head(a.root)
			if err != nil {
				return fmt.Errorf("%w\nSee: %s", err, a.ctl("audit verify"))
			}
			a.code = program.Print(checkpoint.String() + "\n")
			return nil
		}),
	}
}

func (a *app) acceptCommand() *cobra.Command {
	var why string
	return a.requireReason(&why, func() string { return "audit accept --why REASON" }, &cobra.Command{
		Use:     "accept --why TEXT",
		Short:   "Record damage that has been looked into, so that new damage shows",
		Example: `  sudo controlctl audit accept --why "restored from Monday's backup"`,
		Args:    cobra.NoArgs,
		Run: func(*cobra.Command, []string) {
			switch damage, err := a.store().Accept(why); {
			case err != nil:
				a.code = program.Exit(err)
			case len(damage) == 0:
				say("The audit log verifies, so there is nothing to accept. Nothing changed.\n")
			default:
				say("Accepted, and listed by audit verify from now on. Keep the new head: " + a.ctl("audit head") + "\n")
			}
		},
	})
}

func (a *app) showCommand() *cobra.Command {
	var filter audit.Filter
	var asJSON bool
	command := &cobra.Command{
		Use:   "show",
		Short: "Print records, oldest first",
		Long: `Print records, oldest first. A TIME is a length of time ago (2h), today or
yesterday, or else a date (2027-01-31) or a date and time (2027-01-31T14:00),
in UTC unless it has a zone.`,
		Example: `  sudo controlctl audit show -n 20
  sudo controlctl audit show --gate trading --who alice --since 2d --json`,
		Args: cobra.NoArgs,
		Run: a.reading(func() error {
			out, render := bufio.NewWriter(os.Stdout), screen.Entry
			if asJSON {
				render = text.JSONLine
			}
			err := audit.Search(a.root, filter, func(entry audit.Entry) error {
				_, err := out.WriteString(render(entry))
				return err
			})
			return cmp.Or(err, out.Flush())
		}),
	}
	flags := command.Flags()
	flags.BoolVar(&asJSON, "json", false, "print one JSON object for each line")
	flags.Func("who", "only this `PERSON`'s records", once(cli.NonEmpty(&filter.Who)))
	flags.FuncP("lines", "n", "only the last `N` records that match", countFlag(&filter.Last, 1))
	flags.Func("gate", "only records about this `GATE`, or emergency", once(func(name string) (err error) {
		filter.What, err = a.stateFileNamed(name)
		return err
	}))
	flags.Func("since", "only records from this `TIME` on", timeFlag(&filter.Since, new(time.Time), time.UTC))
	flags.Func("until", "only records up to this `TIME`", timeFlag(new(time.Time), &filter.Until, time.UTC))
	_ = command.RegisterFlagCompletionFunc("gate", cobra.FixedCompletions(strings.Fields(controlplane.All.String()), cobra.ShellCompDirectiveNoFileComp))
	return command
}

func (a *app) stateFileNamed(name string) (string, error) {
	if isEmergency(name) {
		return controlplane.EmergencyStop.File(), nil
	}
	gates, err := a.parseGates([]string{name})
	if named := slices.Collect(gates.Gates); len(named) == 1 {
		return named[0].File(), nil
	}
	return "", cmp.Or(err, errOneValue)
}
