// Package report words the state for programs to read: the contract's lines, and JSON.
package report

import (
	"errors"
	"path"
	"slices"
	"strings"
	"unicode/utf8"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/layout"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/text"
)

// Plain is the reader's output: six KEY=VALUE lines, then the declarations. Each trouble is one
// line for stderr.
func Plain(root layout.Root, state *controlplane.State) (output string, troubles []string) {
	for g := range controlplane.All.Gates {
		output += g.Key() + "=" + state.Effective(g) + "\n"
	}
	troubles = Troubles(state)
	declared, err := Declarations(root)
	if err != nil {
		troubles = append(troubles, err.Error()+"; the declarations are left out")
	}
	return output + declared, troubles
}

// Troubles lists what is wrong with the sources of a decision, once each.
func Troubles(state *controlplane.State) []string {
	var troubles []string
	for g := range controlplane.All.Gates {
		if problem := state.Files[g].Problem; problem != "" && !slices.Contains(troubles, problem) {
			troubles = append(troubles, problem)
		}
	}
	if state.Marker == controlplane.CauseUnreadable && state.Files[controlplane.EmergencyStop].Raw == controlplane.Off {
		troubles = append(troubles, state.Detail(controlplane.EmergencyStop))
	}
	if state.StoppedByMarkerAlone() {
		troubles = append(troubles, "the stop is only a marker and will not survive a reboot; once the disk is writable, repeat it")
	}
	if state.BootID == (controlplane.BootID{}) {
		troubles = append(troubles, controlplane.CauseNoBootID.Meaning()+"; mount /proc")
	}
	return troubles
}

// Declarations are the operator's facts about other systems. They are shown and never
// evaluated, so they must not be able to pass for a verdict.
func Declarations(root layout.Root) (string, error) {
	content, err := root.Reader().ReadConfig(path.Base(layout.Declarations), make([]byte, controlplane.MaxFileSize+1))
	if err != nil {
		return "", err
	}
	var declared string
	for line := range strings.Lines(strings.TrimPrefix(string(content), "\ufeff")) {
		switch line = strings.Trim(line, " \t\r\n"); {
		case strings.Contains(line, "_EFFECTIVE"):
			return "", errors.New(layout.Declarations + " holds _EFFECTIVE, which only the reader may print")
		case strings.ContainsFunc(strings.ReplaceAll(line, "\t", " "), text.IsControl) || !utf8.ValidString(line):
			return "", errors.New(layout.Declarations + " holds control characters, a line that ends in CR alone, or is not UTF-8")
		case line != "":
			declared += line + "\n"
		}
	}
	return declared, nil
}

// Gate is one state file in the reader's JSON.
type Gate struct {
	Raw       string             `json:"raw"`
	Effective string             `json:"effective"`
	Cause     controlplane.Cause `json:"cause"`
	Detail    string             `json:"detail"`
}

// GateOf describes one state file.
func GateOf(state *controlplane.State, g controlplane.Gate) Gate {
	return Gate{state.Files[g].Raw.String(), state.Effective(g), state.Cause(g), state.Detail(g)}
}

// JSON is the reader's JSON, on one line.
func JSON(state *controlplane.State) string {
	gates := map[string]Gate{}
	for g := range controlplane.All.Gates {
		gates[g.File()] = GateOf(state, g)
	}
	return text.JSONLine(struct {
		BootID string          `json:"boot_id"`
		Gates  map[string]Gate `json:"gates"`
	}{state.BootID.String(), gates})
}
