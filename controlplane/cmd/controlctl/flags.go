package main

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/clock"
)

var errOneValue = errors.New("this flag takes one value")

// once refuses a repeated flag, whose first value would be dropped in silence.
func once(set func(string) error) func(string) error {
	given := false
	return func(value string) error {
		if given {
			return errOneValue
		}
		given = true
		return set(value)
	}
}

// timeFlag reads a TIME as its first second, or as its last. The zone is that of the command's output.
func timeFlag(first, last *time.Time, zone *time.Location) func(string) error {
	return once(func(typed string) (err error) {
		*first, *last, err = clock.ParseMoment(typed, time.Now(), zone)
		return err
	})
}

func countFlag(count *int, least int) func(string) error {
	return func(typed string) (err error) {
		if *count, err = strconv.Atoi(typed); err != nil || *count < least {
			return fmt.Errorf("it must be a number from %d up", least)
		}
		return nil
	}
}

var errAfterReason = errors.New("follows the reason")

// requireReason adds --why to a command, which then runs only with a reason and no word after it.
// Again spells the command for whoever gave none. Nothing here touches the install on the way to
// an opening, whose first step must be its ticket.
func (a *app) requireReason(why *string, again func() string, command *cobra.Command) *cobra.Command {
	wordsBefore, checkWords := -1, command.Args
	command.Flags().Func("why", "the `TEXT` for the audit log (required)", once(func(typed string) error {
		*why, wordsBefore = typed, command.Flags().NArg()
		return nil
	}))
	command.Args = func(_ *cobra.Command, words []string) error {
		switch err := checkWords(command, words); {
		case 0 <= wordsBefore && wordsBefore < len(words):
			first := map[string]string{"grant": "name the gates first, and "}[command.Name()]
			return fmt.Errorf("%q %w; %squote a reason of several words", words[wordsBefore], errAfterReason, first)
		case err != nil:
			return err
		case strings.HasPrefix(*why, "--"): // as after an empty variable, and that flag may be the time limit
			return fmt.Errorf("--why has no text, and would take %q for it", *why)
		case strings.TrimSpace(*why) == "":
			return errors.New("the audit log needs a reason: " + a.ctl(again()))
		}
		return nil
	}
	return command
}
