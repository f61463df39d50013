package screen

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/activity"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/advice"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/audit"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/layout"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/text"
)

// Activity words events. Its hints are for the gates as they are in State.
type Activity struct {
	Root  layout.Root
	State *controlplane.State

	lastHint string
	ctl      string
}

// Line is an event for people. A run of denials with one remedy shows it once.
func (a *Activity) Line(e activity.Event) string {
	line := fmt.Sprintf("%s  %-10s %-4s %-7s %s", e.When.Local().Format(time.RFC3339), cmp.Or(e.Agent, "-"), e.Kind, outcomeOf(e), withCause(e))
	if e.Count > 1 {
		line += fmt.Sprintf(" x%d", e.Count)
	}
	line = text.Line(line) + "\n"
	if hint := a.hint(e); hint != "" && hint != a.lastHint {
		line, a.lastHint = line+"    "+strings.ReplaceAll(text.Lines(hint), "\n", "\n      ")+"\n", hint
	}
	return line
}

// JSON is an event for programs.
func (a *Activity) JSON(e activity.Event) string {
	e.When = e.When.UTC()
	return text.JSONLine(struct {
		activity.Event
		Hint string `json:"hint,omitempty"`
	}{e, a.hint(e)})
}

func outcomeOf(e activity.Event) string {
	switch {
	case e.Cause == activity.CauseGap:
		return "GAP"
	case e.Kind == activity.Gate || e.Kind == activity.Run:
		return ""
	case e.Allow:
		return "allowed"
	}
	return "DENIED"
}

func withCause(e activity.Event) string {
	if e.Allow || e.Kind == activity.Gate || e.Cause == activity.CauseGap || e.Cause == "" {
		return e.What
	}
	return e.What + " (" + string(e.Cause) + ")"
}

// hint names only gates that are closed now, so that pasting it changes the end of no other grant.
func (a *Activity) hint(e activity.Event) string {
	closed := (e.Needs | e.Needs.Needs() | controlplane.SetOf(controlplane.Global)) &^ a.State.Open()
	switch {
	case e.Allow || e.Kind == activity.Gate || e.Cause == activity.CauseGap:
		return ""
	case strings.Contains(e.Line, "\n"):
		return "to allow it, add to the profile:\n" + strings.TrimSpace(e.Line)
	case e.Line != "":
		return "to allow it, add " + e.Line
	case e.Needs == 0 || !isGatesCause(e.Cause):
		return ""
	case closed == 0:
		return "it needs " + e.Needs.String() + ", open by now"
	}
	if a.ctl == "" {
		a.ctl = advice.Ctl(a.Root, "")
	}
	grant := a.ctl + "grant " + closed.String() + " --for 1h --why REASON"
	if a.State.Stopped() {
		return "to allow it, once the stop is lifted: " + grant
	}
	return "to allow it: " + grant
}

// isGatesCause is false where a grant would not have helped, as with an upstream that was down.
func isGatesCause(cause controlplane.Cause) bool {
	return cause.Meaning() != controlplane.CauseUnknownGate.Meaning()
}

// Entry is one line of the audit log for a person. Nothing in it can act on a terminal.
func Entry(entry audit.Entry) string {
	record := entry.Record
	if record == nil {
		return text.Line(entry.Line) + "\n"
	}
	change := brief(record.Old) + " -> " + brief(record.New)
	if record.Old == audit.NoValue && record.New == audit.NoValue {
		change = ""
	}
	return fmt.Sprintf("%s  %-8s  %-20s  %-19s  %s\n",
		text.Line(record.When), text.Line(record.Who), text.Line(record.What), text.Line(change), text.Line(record.Why))
}

// brief leaves out the parts of a value that are for programs, such as the expiry in uptime.
func brief(value string) string {
	isForPrograms := func(word string) bool {
		return strings.HasPrefix(word, controlplane.ExpiryKey) || strings.HasPrefix(word, controlplane.BootIDKey)
	}
	return strings.Join(slices.DeleteFunc(strings.Split(value, " "), isForPrograms), " ")
}
