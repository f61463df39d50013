package screen

import (
	"fmt"
	"slices"
	"strings"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/audit"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/store"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/text"
)

// Change says what a command opened and closed. Renewed are the gates that a grant named.
func Change(outcome store.Outcome, renewed controlplane.Set, style Style) string {
	before, after := outcome.Before, outcome.After
	var out strings.Builder
	out.WriteString(Outside(outcome))
	for g := range controlplane.Positive.Gates {
		switch was, is := before.Open().Has(g), after.Open().Has(g); {
		case is && !was:
			fmt.Fprintf(&out, "%s   %s %s\n", style.good("opened"), g, duration(outcome, g))
		case is && renewed.Has(g):
			fmt.Fprintf(&out, "%s  %s %s\n", style.good("renewed"), g, duration(outcome, g))
		case was && !is:
			fmt.Fprintf(&out, "closed   %s\n", g)
		case before.Files[g].Raw == controlplane.On && after.Files[g].Raw != controlplane.On:
			fmt.Fprintf(&out, "cleared  %s, an old grant\n", g)
		}
	}
	return out.String()
}

// Outside names the changes made by hand that a command has recorded.
func Outside(outcome store.Outcome) string {
	if outcome.Outside == 0 {
		return ""
	}
	return "recorded outside changes to " + outcome.Outside.String() + "\n"
}

func duration(outcome store.Outcome, g controlplane.Gate) string {
	ms, limited := leftMS(outcome.After, g)
	switch {
	case !limited:
		return "until reboot"
	case outcome.Capped.Has(g):
		return "for " + store.Span(ms) + ", capped at the time left for the gates that it needs"
	}
	return "for " + store.Span(ms)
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
