package profile

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"golang.org/x/sys/unix"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/account"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/tomlfile"
)

// vetKeys refuses a profile if any agent could get at one of its keys, or its agent at another profile's.
func (all *All) vetKeys(p *Profile, agent account.Account) error {
	own := reach{[]account.Account{agent}, p.Publish, []string{p.EnvFile}}
	everyones := reach{agents: own.agents}
	for _, other := range all.profiles {
		everyones.ports, everyones.envFiles = append(everyones.ports, other.Publish...), append(everyones.envFiles, other.EnvFile)
		if len(p.APIs)+len(p.MCPs) > 0 {
			if found, err := account.Lookup(other.User); err == nil { // else that profile cannot run
				everyones.agents = append(everyones.agents, found)
			}
		}
		if other.Name == p.Name {
			continue
		} else if err := other.Locate(own.excludes(other)); err != nil { // it may be running already
			return fmt.Errorf("this agent could get at a key of %w", err)
		}
	}
	taken := map[string]bool{}
	once := func(kind, key, value string) error {
		if taken[kind+key+value] {
			return at(key, fmt.Errorf("%s is taken already; choose another", value))
		}
		taken[kind+key+value] = true
		return nil
	}
	for _, port := range p.Publish {
		_ = once("api", "port", fmt.Sprint(port))
	}
	return cmp.Or(tomlfile.Each("api", p.APIs, func(a *API) error {
		_, err := a.Headers()
		return cmp.Or(once("api", "name", a.Name), once("api", "port", fmt.Sprint(a.Port)), at("headers_file", err))
	}), tomlfile.Each("mcp", p.MCPs, func(m *MCP) error {
		_, err := m.Environment()
		return cmp.Or(once("mcp", "name", m.Name), at("env_file", err), m.checkServer())
	}), everyones.excludes(p))
}

// Header is a line of a headers_file.
type Header struct{ Name, Value string }

// Headers reads headers_file, if there is one. No error quotes a line.
func (a *API) Headers() (headers []Header, err error) {
	if a.HeadersFile == "" {
		return nil, nil
	}
	content, err := readRootsFile(a.HeadersFile)
	for number, line := range settings(content) {
		name, value, _ := strings.Cut(line, ":")
		name, value = strings.TrimSpace(name), strings.TrimSpace(value)
		switch {
		case !isName(name) || value == "" || strings.ContainsFunc(value, func(r rune) bool { return r < ' ' || r >= unicode.MaxASCII }):
			return nil, fmt.Errorf(`%s line %d is not "Name: value" in plain ASCII`, a.HeadersFile, number)
		case slices.Contains([]string{"host", "connection", "upgrade", "content-length", "transfer-encoding"}, strings.ToLower(name)):
			return nil, fmt.Errorf("%s line %d: %s is set for each request; remove the line", a.HeadersFile, number, name)
		case slices.ContainsFunc(headers, func(h Header) bool { return strings.EqualFold(h.Name, name) }):
			return nil, fmt.Errorf("%s line %d: an earlier line has this header too; keep one", a.HeadersFile, number)
		}
		headers = append(headers, Header{name, value})
	}
	if err == nil && headers == nil {
		err = fmt.Errorf(`%s has no header; write a "Name: value" line for each`, a.HeadersFile)
	}
	return headers, err
}

// Environment reads env_file, if there is one.
func (m *MCP) Environment() ([]string, error) { return readEnvFile(m.EnvFile) }

func (m *MCP) checkServer() error {
	server, err := account.Lookup(m.User)
	if err != nil {
		return at("user", err)
	}
	if err := server.WithFileAccess(func() error { return unix.Faccessat(unix.AT_FDCWD, m.Command[0], unix.X_OK, unix.AT_EACCESS) }); err != nil {
		return at("command", fmt.Errorf("%s cannot run %s: %w", m.User, m.Command[0], err))
	}
	return nil
}
