package store

import (
	"cmp"
	"strings"
	"time"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/text"
)

// Request asks for gates to be opened.
type Request struct {
	Gates       controlplane.Set
	Why         string
	For         time.Duration // 0 if no limit was asked for
	UntilReboot bool          // a running limit may be lifted
}

// Arguments spells the request as controlctl takes it.
func (r Request) Arguments() string {
	arguments := "grant " + r.Gates.String() + " --why " + text.ShellWord(text.Line(cmp.Or(strings.TrimSpace(r.Why), "REASON")))
	if r.For != 0 {
		arguments += " --for " + Span(r.For.Milliseconds())
	} else if r.UntilReboot {
		arguments += " --until-reboot"
	}
	return arguments
}
