// Package toolmap says which gates a tool needs, by etc/tools.toml.
package toolmap

import (
	"bytes"
	"maps"
	"path"
	"slices"
	"strings"
	"sync"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/layout"
)

const (
	maxSize = 256 << 10
	maxName = 256
)

// Need is what one rule asks of a tool.
type Need struct {
	Needs controlplane.Set
	Line  int // of the rule's needs
}

// Rule says what some tools need. A name may have * for any run of characters.
type Rule struct {
	Tools []string
	Needs controlplane.Set
	Line  int
}

type pattern struct {
	glob string
	Need
}

// Map is a parsed tool map.
type Map struct {
	exact    map[string][]Need
	patterns []pattern
}

// New makes a map of rules. A tool that no rule matches is unlisted.
func New(rules ...Rule) *Map {
	m := &Map{exact: map[string][]Need{}}
	for _, r := range rules {
		for _, name := range r.Tools {
			if need := (Need{r.Needs, r.Line}); strings.Contains(name, "*") {
				m.patterns = append(m.patterns, pattern{name, need})
			} else {
				m.exact[name] = append(m.exact[name], need)
			}
		}
	}
	return m
}

// IsName reports whether a tool can be called this.
func IsName(name string) bool {
	const allowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.:"
	return name != "" && len(name) <= maxName && strings.Trim(name, allowed) == ""
}

// Lookup finds the rules that apply to a tool, all of which must be met: those that name it, or
// else every pattern that matches. There are none for an unlisted tool.
func (m *Map) Lookup(name string) []Need {
	needs := m.exact[name]
	if needs != nil {
		return needs
	}
	for _, p := range m.patterns {
		if matches, _ := path.Match(p.glob, name); matches {
			needs = append(needs, p.Need)
		}
	}
	return needs
}

// Lacks names the tools that another map lists by name, and that this one would deny as unlisted.
func (m *Map) Lacks(other *Map) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(other.exact)), func(name string) bool { return m.Lookup(name) != nil })
}

// File is an install's tool map.
type File struct {
	Root layout.Root

	mutex          sync.Mutex
	buffer, parsed []byte
	result         *Map
	err            error
}

// Load reads the file afresh, with its trust checks. Only the parsing of the same bytes is saved.
func (f *File) Load() (*Map, error) {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	if f.buffer == nil {
		f.buffer = make([]byte, maxSize+1)
	}
	content, err := f.Root.Reader().ReadConfig(path.Base(layout.ToolMap), f.buffer)
	if err != nil {
		return nil, err
	}
	if f.parsed == nil || !bytes.Equal(content, f.parsed) {
		f.parsed = bytes.Clone(content)
		f.result, f.err = Parse(f.parsed)
	}
	return f.result, f.err
}
