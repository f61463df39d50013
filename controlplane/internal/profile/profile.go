// Package profile reads etc/agents/NAME.toml, which says how an agent is confined.
package profile

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/tomlfile"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/toolmap"
)

// Profile is one agent's confinement.
type Profile struct {
	Name    string            `toml:"-"`
	User    string            `toml:"user"`
	Command []string          `toml:"command"`
	Workdir string            `toml:"workdir"`
	Env     map[string]string `toml:"env"`
	EnvFile string            `toml:"env_file"`
	Publish []uint16          `toml:"publish"`
	Files   Files             `toml:"files"`
	Hosts   []Host            `toml:"host"`
	APIs    []API             `toml:"api"`
	MCPs    []MCP             `toml:"mcp"`
	Rules   []toolmap.Table   `toml:"rule"`

	// Source is the file as it was read. Helpers parse it again, so that it is read only once.
	Source []byte `toml:"-"`

	tomlfile.File `toml:"-"`
}

// Files are the folders that are not simply read-only.
type Files struct {
	Scratch []string `toml:"scratch"`
	Guarded []string `toml:"guarded"`
	AddOnly []string `toml:"add_only"`
	Hidden  []string `toml:"hidden"`
}

// Needs is a list of gates' names.
type Needs []string

// Set includes global. With a name that is no gate it is a set that is always denied.
func (n Needs) Set() controlplane.Set {
	set, err := controlplane.ParseSet(n)
	if err != nil {
		return controlplane.SetOf(0)
	}
	return set | controlplane.SetOf(controlplane.Global)
}

func (n Needs) check() error {
	_, err := controlplane.ParseSet(n)
	return at("needs", err)
}

// Parse checks all that does not depend on the host. Each error names its line.
func Parse(name string, source []byte) (p *Profile, err error) {
	p = &Profile{Name: name, Source: source}
	if p.File, err = tomlfile.Decode(File(name), source, p); err != nil {
		return nil, err
	}
	return p, p.Locate(p.check())
}

func (p *Profile) check() error {
	if p.User == "" {
		return at("user", errors.New(`name the agent's user, such as user = "agent"`))
	}
	for name, value := range p.Env {
		if !isVariable(name) || strings.Contains(value, "\x00") {
			return at("env."+name, errors.New("this cannot be an environment variable"))
		}
	}
	for n, port := range p.Publish {
		if port == 0 || slices.Contains(p.Publish[:n], port) {
			return at("publish", fmt.Errorf("%d is no port, or stands twice", port))
		}
	}
	return cmp.Or(
		at("workdir", absoluteIfSet(p.Workdir)), at("env_file", absoluteIfSet(p.EnvFile)), p.checkEntries(),
		tomlfile.Each("host", p.Hosts, (*Host).check), tomlfile.Each("api", p.APIs, (*API).check), tomlfile.Each("mcp", p.MCPs, (*MCP).check),
		tomlfile.Each("rule", p.Rules, (*toolmap.Table).Check))
}

func absoluteIfSet(path string) error {
	if path != "" && !filepath.IsAbs(path) {
		return fmt.Errorf("%q must be a full path that begins with /; neither ~ nor a variable is expanded", path)
	}
	return nil
}

func at(key string, err error) error { return tomlfile.At(key, err) }

// ToolMap holds the rules, and one for the tools of each MCP server, which its filter guards.
func (p *Profile) ToolMap() *toolmap.Map {
	rules := toolmap.Rules(p.File, p.Rules)
	for n := range rules {
		rules[n].Needs |= controlplane.SetOf(controlplane.Global)
	}
	for n, server := range p.MCPs {
		// As Claude Code, as Codex and Hermes, and as Gemini CLI spell them.
		tools := []string{"mcp__" + server.Name + "__*", "mcp__" + strings.ReplaceAll(server.Name, "-", "_") + "__*", "mcp_" + server.Name + "_*"}
		rules = append(rules, toolmap.Rule{Tools: tools, Needs: controlplane.SetOf(controlplane.Global), Line: p.Line("mcp." + strconv.Itoa(n))})
	}
	return toolmap.New(rules...)
}
