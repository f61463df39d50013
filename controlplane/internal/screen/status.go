package screen

import (
	"errors"
	"fmt"
	"time"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/advice"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/layout"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/owed"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/status"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/text"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/timeout"
)

// view is a status on its way to one output.
type view struct {
	status.Status
	style Style
}

// Status is the status for a person, on one screen.
func Status(s status.Status, style Style) string {
	v := view{s, style}
	return v.headline() + v.gates() + v.agents() + v.reason() + owedLines(s.Root, s.Owed, style) + v.fleet() + v.problems() + v.next()
}

func (v view) headline() string {
	switch open := v.State.Open(); {
	case v.State.Stopped():
		return v.style.Alarm("STOPPED.") + " The emergency stop is on, and every gate is closed.\n\n"
	case open == 0:
		return v.style.strong("No gate is open.") + " The emergency stop is off.\n\n"
	default:
		return v.style.strong("Open: "+open.String()+".") + " The emergency stop is off.\n\n"
	}
}

// reason is the one that best explains the screen: the stop's, else the latest grant's.
func (v view) reason() (out string) {
	gates, newest := v.State.Open(), ""
	if v.State.Stopped() {
		gates = controlplane.SetOf(controlplane.EmergencyStop)
	}
	for g := range gates.Gates {
		if record := v.Changes[g]; record.When != "" && record.When >= newest {
			newest, out = record.When, fmt.Sprintf("Reason for %s: %s\n", g, shorten(record.Why, 56))
		}
	}
	return out
}

func (v view) fleet() (out string) {
	if v.Fleet.Up {
		out = "Fleet: linked; a stop would have arrived " + v.Fleet.Age.Round(time.Second).String() + " ago.\n"
	}
	if v.Fleet.Stop != nil {
		out += v.style.Alarm("Fleet stop") + " by " + shorten(v.Fleet.Stop.Who+": "+v.Fleet.Stop.Why, 64) + "\n" +
			"Before a resume: control-fleet clear --why REASON\n"
	}
	return out
}

func (v view) problems() (out string) {
	for _, trouble := range v.Problems() {
		out += v.style.Alarm("Problem:") + " " + text.Line(trouble) + "\n"
	}
	return out
}

func (v view) next() string {
	var out string
	offer := func(goal, arguments string) {
		out += fmt.Sprintf("%-15s %s\n", goal+":", advice.Ctl(v.Root, arguments))
	}
	if len(v.Problems()) > 0 {
		offer("Find the fix", "doctor")
	}
	if v.State.Stopped() {
		offer("Lift the stop", "resume --why REASON")
		return out
	}
	open := v.State.Open()
	for g := range (controlplane.Positive &^ open).Gates {
		offer("Open "+g.String(), "grant "+(g.Needs()&^open|controlplane.SetOf(g)).String()+" --why REASON")
	}
	offer("Stop it all", "stop")
	return out
}

// owedLines tells of each on_close that is due and has not gone through.
func owedLines(root layout.Root, debts []owed.Debt, style Style) (out string) {
	for _, debt := range debts {
		what := text.Line("on_close of " + debt.Name)
		switch {
		case debt.Sending:
			out += fmt.Sprintf("%s is being sent by the run of %s.\n", what, text.Line(debt.Profile))
			continue
		case debt.Failure != "":
			what += " failed (" + text.Line(debt.Failure) + ")"
		default:
			what += " is owed, since no run was there to send it"
		}
		out += style.Alarm("Orders may be open:") + " " + what + ".\n"
		if debt.Running {
			out += "  Look at the account yourself. It is sent again at the next closing, or by the next run.\n"
			continue
		}
		out += "  To send it: " + text.Line(advice.Command(root, root.Path(layout.Bin+"/control-gate"), "run --profile "+text.ShellWord(debt.Profile)+" -- true")) +
			"\n  To drop it: " + text.Line(advice.Sudo(root, "rm "+text.ShellWord(debt.File))) + "\n"
	}
	return out
}

// OwedNow ends a closing. It gives up on a disk that does not answer.
func OwedNow(root layout.Root, style Style, warn func(string)) string {
	type answer struct {
		debts []owed.Debt
		err   error
	}
	late := answer{err: errors.New("cannot tell whether an on_close is owed, since the disk does not answer")}
	found := timeout.After(2*time.Second, late, func() (a answer) {
		a.debts, a.err = status.Owed(root)
		return a
	})
	if found.err != nil {
		warn(found.err.Error())
	}
	return owedLines(root, found.debts, style)
}
