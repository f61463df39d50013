// Package doctor checks an install against the contract. It changes nothing.
package doctor

import (
	"fmt"
	"strings"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/advice"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/layout"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/text"
)

// Exam collects the results of checks on one install.
type Exam struct {
	Root       layout.Root
	PlainAudit bool // the operator accepts a log without +a

	lines, findings []string
	agents          []agentUser
	asked           []string // sockets
}

// check runs one check, and reports it as passed if it finds nothing.
func (e *Exam) check(claim string, run func()) {
	before := len(e.findings)
	if run(); len(e.findings) == before {
		e.pass(claim)
	}
}

func (e *Exam) pass(claim string) { e.lines = append(e.lines, "ok    "+text.Line(claim)) }

func (e *Exam) find(problem, fix string) {
	finding := "FAIL  " + text.Line(problem) + "\n      fix: " + text.Line(fix)
	e.lines, e.findings = append(e.lines, finding), append(e.findings, finding)
}

func (e *Exam) findIf(err error, fix string) (found bool) {
	if err != nil {
		e.find(err.Error(), fix)
	}
	return err != nil
}

func (e *Exam) note(fact string) { e.lines = append(e.lines, "note  "+text.Line(fact)) }

func (e *Exam) repair(path string, commands ...string) string {
	for n := range commands {
		commands[n] += " " + text.ShellWord(path)
	}
	return advice.AfterStop(e.Root, commands...)
}

// Failed reports whether anything was found.
func (e *Exam) Failed() bool { return len(e.findings) > 0 }

// Report lists every check, and each finding with its fix.
func (e *Exam) Report() string {
	summary := "No findings."
	if e.Failed() {
		summary = fmt.Sprintf("Findings: %d.", len(e.findings))
	}
	return strings.Join(append(e.lines, summary), "\n") + "\n"
}

// Findings is Report without what passed.
func (e *Exam) Findings() string { return strings.Join(e.findings, "\n") }
