package screen

import (
	"fmt"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/audit"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/status"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/text"
)

func (v view) gates() string {
	const row = "%-9s %s %-28s %-15s %s\n"
	out := fmt.Sprintf(row, "GATE", "STATE ", "WHY", "TIME LEFT", "CHANGED BY")
	for g := range controlplane.All.Gates {
		out += fmt.Sprintf(row, g, v.word(g), v.why(g), v.timeLeft(g), v.changedBy(g))
	}
	return out + "\n"
}

func (v view) word(g controlplane.Gate) string {
	switch on := v.State.Effective(g) == controlplane.On.String(); {
	case g == controlplane.EmergencyStop && on:
		return v.style.Alarm("ON    ")
	case g == controlplane.EmergencyStop:
		return "off   "
	case on:
		return v.style.good("open  ")
	}
	return "closed"
}

func (v view) why(g controlplane.Gate) string {
	switch cause := v.State.Cause(g); {
	case cause == controlplane.CauseParentOff:
		return v.State.Detail(g)
	case cause == controlplane.CauseOtherBoot:
		return "granted before the reboot"
	case cause == controlplane.CauseNoBootID:
		return "no boot id"
	case g == controlplane.EmergencyStop && cause == controlplane.CauseOff:
		return "not set"
	case cause == controlplane.CauseOn:
		return "set"
	default:
		return cause.Meaning()
	}
}

func (v view) timeLeft(g controlplane.Gate) string {
	if left, limited := status.Left(&v.State, controlplane.SetOf(g)); limited {
		return largestUnits(left, 2) + " (" + clockTime(v.At.Add(left), v.At) + ")"
	} else if v.State.Open().Has(g) {
		return "until reboot"
	} else if ended, known := v.Ended(g); known {
		return "ended " + clockTime(ended, v.At)
	}
	return "-"
}

func (v view) changedBy(g controlplane.Gate) string {
	record := v.Changes[g]
	when, dated := record.Time()
	switch {
	case v.LogErr != nil:
		return "?"
	case record.Who == "":
		return "hand, unrecorded"
	case record.What == audit.WhatInstall: // its time is the last upgrade's, which changed no gate
		return "the install"
	case record.Who == audit.WhoOutside:
		record.Who = "hand"
	}
	if !dated {
		return shorten(record.Who, 18)
	}
	return shorten(record.Who, 9) + ", " + largestUnits(v.At.Sub(when), 1) + " ago"
}

func (v view) agents() string {
	if len(v.Agents) == 0 {
		return ""
	}
	const row = "%-16s %-16s %-19s %s\n"
	out := fmt.Sprintf(row, "AGENT", "USER", "RUNNING FOR", "CONFINED")
	for _, agent := range v.Agents {
		since := largestUnits(v.At.Sub(agent.Since), 2) + " (" + clockTime(agent.Since, v.At) + ")"
		out += fmt.Sprintf(row, text.Line(agent.Name), text.Line(agent.User), since, map[bool]string{true: "yes", false: "no"}[agent.Confined])
	}
	return out + "\n"
}
