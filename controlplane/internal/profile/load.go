package profile

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"github.com/moby/sys/mountinfo"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/layout"
)

const (
	maxSize = 256 << 10
	suffix  = ".toml"
)

// File is the profile's path below the root.
func File(name string) string { return layout.Agents + "/" + name + suffix }

// isName reports whether a profile, an API or a server can be called this. The name becomes
// part of paths.
func isName(name string) bool {
	const allowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-."
	return name != "" && len(name) <= 64 && name[0] != '.' && strings.Trim(name, allowed) == ""
}

// load reads a profile with the state files' trust checks.
func load(root layout.Root, name string) (*Profile, error) {
	if !isName(name) || strings.HasSuffix(name, suffix) {
		return nil, fmt.Errorf("%q is no profile's name; write, in letters, digits and _-., the NAME of %s", name, root.Path(File("NAME")))
	}
	if _, err := os.Lstat(root.Path(File(name))); errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("there is no %s; write it, or copy one from %s", root.Path(File(name)), root.Path(layout.Share+"/agents"))
	}
	source, err := root.Reader().ReadConfig(strings.TrimPrefix(File(name), layout.Etc+"/"), make([]byte, maxSize+1))
	if err != nil && strings.Contains(err.Error(), string(controlplane.CauseUntrusted)+":") {
		return nil, fmt.Errorf("%w; a profile and its folders must be no links, and root's alone (chown root, chmod go-w)", err)
	} else if err != nil {
		return nil, err
	}
	return Parse(name, source)
}

// Names lists an install's profiles.
func Names(root layout.Root) (names []string, err error) {
	entries, err := os.ReadDir(root.Path(layout.Agents))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		// An editor's lock or a copy such as "agent (1).toml" cannot be run, so it guards nothing.
		if name, isProfile := strings.CutSuffix(entry.Name(), suffix); isProfile && isName(name) {
			names = append(names, name)
		}
	}
	return names, err
}

// All is an install's profiles, since each is vetted against the others.
type All struct {
	Guards Guards

	root     layout.Root
	profiles []*Profile
	mounts   []*mountinfo.Info
	broken   error // why nothing can be vetted
}

// ReadAll reads each profile once. Vet reports what went wrong.
func ReadAll(root layout.Root) *All {
	all := &All{Guards: Guards{}, root: root}
	names, err := Names(root)
	all.mounts, all.broken = mountinfo.GetMounts(nil)
	all.broken = cmp.Or(err, all.broken)
	for _, name := range names {
		if p, err := load(root, name); err == nil {
			all.profiles, all.Guards[name] = append(all.profiles, p), p.Entries().withAliases(Access.IsGuarded, all.mounts)
		} else if all.broken == nil {
			all.broken = fmt.Errorf("another profile is broken, and may guard a folder that this one could change; mend it or move it away: %w", err)
		}
	}
	return all
}
