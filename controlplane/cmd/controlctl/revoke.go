package main

import (
	"errors"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/cli"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/layout"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/screen"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/status"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/text"
)

// revokeCommand is only for the help and the completions. No flag parser stands before a closing.
func revokeCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "revoke GATE... | --all",
		Short: "Close gates, and the gates that need them",
		Long: `Close gates, and the gates that need them. Every gate that is a word of the
command closes, whatever is wrong with the other words.`,
		Example: `  sudo controlctl revoke trading
  sudo controlctl revoke --all --why "end of the day"`,
		ValidArgsFunction: completeGates,
		RunE:              func(*cobra.Command, []string) error { return errors.New("write revoke before its words") },
	}
	command.Flags().String("why", "", "the `TEXT` for the audit log")
	command.Flags().Bool("all", false, "close every gate")
	return command
}

// revocation is what the words of a revoke ask for.
type revocation struct {
	gates  controlplane.Set
	why    string
	strays []string // words before --why that are no gates
}

func parseRevoke(args []string, root *layout.Root) (r revocation, err error) {
	if args, err = cli.CutFlags(args, map[string]func(string) error{"--root": root.Set}); err != nil {
		return r, err
	}
	var reason []string
	var afterWhy, isProse, saysAll bool
	for _, word := range args {
		name, value, hasValue := strings.Cut(word, "=")
		gates, strays := gatesIn(word)
		isAll := strings.EqualFold(strings.TrimSpace(word), "all")
		switch {
		case name == "--why":
			if afterWhy = true; hasValue {
				reason = append(reason, value)
			}
		case strings.TrimSpace(word) == "--all" || word == "--all=true" || isAll && !afterWhy:
			r.gates = controlplane.Positive
		case afterWhy:
			isProse, saysAll = isProse || len(reason) > 0 && len(strays) > 0, saysAll || isAll
			r.gates, reason = r.gates|gates, append(reason, word)
		case name != "--":
			r.gates, r.strays = r.gates|gates, append(r.strays, strays...)
		}
	}
	if r.gates == 0 && saysAll { // as after an empty variable
		r.gates = controlplane.Positive
	}
	if !isProse { // all that follows the reason is gates
		reason = reason[:min(1, len(reason))]
	}
	r.why = strings.Join(reason, " ")
	return r, nil
}

func (a *app) revoke(args []string) {
	ignoreInterruptions()
	r, err := parseRevoke(args, &a.root)
	if r.gates == 0 && slices.ContainsFunc(r.strays, func(word string) bool { return word == "--help" || word == "-h" }) {
		a.helpFor("revoke")
		err = errors.New("that was only the help")
	} else if err == nil && r.gates == 0 {
		err = errors.Join(a.noGates(r.strays), errors.New("name the gates, or close them all: "+a.ctl("revoke --all")))
	}
	if err != nil {
		shout("NOT REVOKED", err)
		a.code = cli.WrongUsage
		return
	}
	closer := a.store()
	closer.OnStall = func(err error) {
		program.Warn("NOT REVOKED yet: " + err.Error() + "\nA stop need not wait for it.")
	}
	closer.OnClosed = func(change status.Change) {
		if already := r.gates &^ change.Closed; already != 0 && (r.gates != controlplane.Positive || already == r.gates) {
			say("already closed: " + already.String() + "\n")
		}
		say(screen.Closed(change))
	}
	outcome, err := closer.Revoke(r.gates, r.why)
	if err != nil {
		a.fail("NOT REVOKED", err)
		return
	}
	a.sayOwed()
	if a.code = report(outcome); len(r.strays) > 0 {
		shout("NOT REVOKED: "+text.Line(strings.Join(r.strays, " ")), a.noGates(r.strays))
		a.code = cli.WrongUsage
	}
}
