package main

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/audit"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/cli"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/screen"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/store"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/text"
)

func (a *app) showCommand() *cobra.Command {
	var filter audit.Filter
	var asJSON bool
	command := &cobra.Command{
		Use:   "show",
		Short: "Print records, oldest first",
		Long: `Print records, oldest first. A TIME is a length of time ago (2h), a date
(2027-01-31), or a date and time (2027-01-31T14:00), in UTC unless it has a zone.`,
		Example: `  sudo controlctl audit show -n 20
  sudo controlctl audit show --gate trading --who alice --since 2d --json`,
		Args: cobra.NoArgs,
		Run: a.reading(func() error {
			out := bufio.NewWriter(os.Stdout)
			err := audit.Search(a.root, filter, func(entry audit.Entry) error {
				_, err := out.WriteString(render(entry, asJSON))
				return err
			})
			return cmp.Or(err, out.Flush())
		}),
	}
	flags := command.Flags()
	flags.BoolVar(&asJSON, "json", false, "print one JSON object for each line")
	flags.Func("who", "only this `PERSON`'s records", once(cli.NonEmpty(&filter.Who)))
	flags.FuncP("lines", "n", "only the last `N` records that match", func(typed string) (err error) {
		if filter.Last, err = strconv.Atoi(typed); err != nil || filter.Last < 1 {
			return errors.New("it must be a number from 1 up")
		}
		return nil
	})
	flags.Func("gate", "only records about this `GATE`, or emergency", once(func(name string) (err error) {
		filter.What, err = a.stateFileNamed(name)
		return err
	}))
	flags.Func("since", "only records from this `TIME` on", func(typed string) (err error) {
		filter.Since, _, err = parseMoment(typed)
		return err
	})
	flags.Func("until", "only records up to this `TIME`", func(typed string) (err error) {
		_, filter.Until, err = parseMoment(typed)
		return err
	})
	_ = command.RegisterFlagCompletionFunc("gate", cobra.FixedCompletions(strings.Fields(controlplane.All.String()), cobra.ShellCompDirectiveNoFileComp))
	return command
}

// once refuses a repeated flag, whose first value would be dropped in silence.
func once(set func(string) error) func(string) error {
	given := false
	return func(value string) error {
		if given {
			return errors.New("this filter takes one value")
		}
		given = true
		return set(value)
	}
}

func render(entry audit.Entry, asJSON bool) string {
	if !asJSON {
		return screen.Entry(entry)
	}
	encoded, _ := json.Marshal(entry) // strings cannot fail
	return text.JSON(encoded) + "\n"
}

func (a *app) stateFileNamed(name string) (string, error) {
	for g := range controlplane.All.Gates {
		if name == g.String() || name == g.File() {
			return g.File(), nil
		}
	}
	_, err := a.parseGates([]string{name})
	return "", err
}

// parseMoment returns the first and the last second of what was typed, so that a date is a whole day.
func parseMoment(typed string) (first, last time.Time, err error) {
	if ago, err := store.ParseSpan(strings.TrimSuffix(typed, " ago")); err == nil {
		moment := time.Now().Add(-ago).Truncate(time.Second)
		return moment, moment, nil
	}
	for form, length := range map[string]time.Duration{
		time.RFC3339: time.Second, "2006-01-02T15:04:05": time.Second, "2006-01-02T15:04": time.Minute, time.DateOnly: 24 * time.Hour,
	} {
		if moment, err := time.Parse(form, strings.Replace(typed, " ", "T", 1)); err == nil {
			return moment, moment.Add(length - time.Second), nil
		}
	}
	return first, last, errors.New("write a time like 2h, 2027-01-31 or 2027-01-31T14:00")
}
