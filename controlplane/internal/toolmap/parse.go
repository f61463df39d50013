package toolmap

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/layout"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/tomlfile"
)

// Table is a [[rule]] as it is written, in the tool map or in a profile.
type Table struct {
	Tools []string `toml:"tools"`
	Needs []string `toml:"needs"`
}

// Check refuses a rule that could never match, or never be met.
func (r *Table) Check() error {
	if len(r.Tools) == 0 {
		return tomlfile.At("tools", errors.New("name at least one tool"))
	}
	for _, name := range r.Tools {
		if !IsName(strings.ReplaceAll(name, "*", "x")) {
			return tomlfile.At("tools", fmt.Errorf("%.80q can match no tool; use letters, digits and _-.: with * for any run of them", name))
		}
	}
	_, err := controlplane.ParseSet(r.Needs)
	return tomlfile.At("needs", err)
}

// Rules are what a file's checked tables say.
func Rules(file tomlfile.File, tables []Table) (rules []Rule) {
	for n, table := range tables {
		needs, _ := controlplane.ParseSet(table.Needs)
		rules = append(rules, Rule{table.Tools, needs, file.Line("rule." + strconv.Itoa(n) + ".needs")})
	}
	return rules
}

// Parse reads a tool map.
func Parse(content []byte) (*Map, error) {
	var written struct {
		Tables []Table `toml:"rule"`
	}
	file, err := tomlfile.Decode(layout.ToolMap, content, &written)
	if err == nil {
		err = file.Locate(tomlfile.Each("rule", written.Tables, (*Table).Check))
	}
	if err != nil {
		return nil, err
	}
	return New(Rules(file, written.Tables)...), nil
}
