package main

import (
	"cmp"
	"fmt"
	"os"
	"strings"
	"text/tabwriter"
	"time"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/fleet"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/screen"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/text"
)

// maxCell bounds what one host can put on the operator's screen.
const maxCell = 300

func status(c *fleet.Cluster) (string, error) {
	s, err := c.Status()
	if s.Stop != nil {
		return "The fleet is STOPPED, by " + s.Stop.String() + "\n" + table(s.Hosts, s.StopRevision), err
	}
	return "No fleet stop.\n" + table(s.Hosts, 0), err
}

func clearStop(c *fleet.Cluster, why string) (string, error) {
	ended, err := c.Clear(why)
	if ended == nil {
		return "There was no fleet stop.\n", err
	}
	return "Cleared the stop by " + ended.String() + "\nEach host stays stopped until its own: controlctl resume --why REASON\n", err
}

// table says of each host whether it has confirmed the stop of this revision, unless that is 0.
// Below it stands each on_close that has not gone through.
func table(hosts []fleet.Host, stop int64) string {
	if len(hosts) == 0 {
		return "No host follows this fleet.\n"
	}
	var out, owed strings.Builder
	columns := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
	for _, host := range hosts {
		cells := []string{host.Name}
		if stop != 0 && host.Confirms(stop) {
			cells = append(cells, "confirmed")
		} else if stop != 0 {
			cells = append(cells, "UNCONFIRMED")
		}
		cells = append(cells, describe(host)...)
		for n, cell := range cells {
			cells[n] = text.Line(text.Cut(cell, maxCell))
		}
		_, _ = fmt.Fprintln(columns, strings.Join(cells, "\t"))
		if host.Owed != "" {
			owed.WriteString(screen.StyleFor(os.Stdout).Alarm("Orders may be open on "+cells[0]+":") + " " + text.Line(text.Cut(host.Owed, maxCell)) + "\n")
		}
	}
	_ = columns.Flush()
	return out.String() + owed.String()
}

func describe(host fleet.Host) []string {
	if host.When.IsZero() {
		return []string{"its report is unreadable"}
	}
	age := max(0, time.Since(host.When))
	heard := "heard " + age.Round(time.Second).String() + " ago"
	if age.Milliseconds() > host.SilenceMS {
		heard = "SILENT, last " + heard
	}
	switch {
	case host.Left != "":
		return []string{heard, "stopped, but " + host.Left}
	case host.Stopped:
		return []string{heard, "stopped"}
	}
	return []string{heard, "open: " + cmp.Or(host.Open, "nothing")}
}
