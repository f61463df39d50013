package profile

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/account"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/tomlfile"
)

// reach is what some agents have.
type reach struct {
	agents   []account.Account
	ports    []uint16 // published
	envFiles []string
}

// excludes refuses a profile that has a key within this reach.
func (r reach) excludes(p *Profile) error {
	return cmp.Or(tomlfile.Each("api", p.APIs, func(a *API) error {
		if u, err := a.URL(); err == nil && u.Scheme == "http" && slices.ContainsFunc(r.ports, func(port uint16) bool { return fmt.Sprint(port) == cmp.Or(u.Port(), "80") }) {
			return at("upstream", errors.New("a profile publishes this port, so its agent would be sent the key"))
		}
		return at("headers_file", r.excludesFile(a.HeadersFile))
	}), tomlfile.Each("mcp", p.MCPs, func(m *MCP) error {
		return cmp.Or(at("env_file", r.excludesFile(m.EnvFile)), r.excludesServer(m))
	}))
}

func (r reach) excludesFile(path string) error {
	keys, _ := os.Stat(path)
	for _, envFile := range r.envFiles {
		if given, _ := os.Stat(envFile); os.SameFile(keys, given) {
			return fmt.Errorf("an agent gets %s as its own env_file; give it a file without these keys", path)
		}
	}
	for _, agent := range r.agents {
		err := agent.WithFileAccess(func() error {
			if file, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY, 0); err == nil {
				return errors.Join(fmt.Errorf("the agent's user %s can read %s; mend that with chmod 600, and replace the key if that agent has run", agent.Name, path), file.Close())
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (r reach) excludesServer(m *MCP) (err error) {
	server, unknown := account.Lookup(m.User)
	if unknown == nil && (server.UID == 0 || slices.ContainsFunc(r.agents, func(a account.Account) bool { return a.UID == server.UID })) {
		return at("user", fmt.Errorf("%s is root or an agent's user; make one for the server with: useradd --system --shell /usr/sbin/nologin NAME", m.User))
	}
	for _, agent := range r.agents {
		// Python, Node and their like load code from the home folder.
		if err := requireUnchangeable(server.Home, agent); err != nil {
			return at("user", err)
		}
		for _, word := range m.Command {
			_, value, _ := strings.Cut(word, "=")
			for _, path := range []string{filepath.Join("/", word), filepath.Join("/", value)} { // it starts in /
				if info, missing := os.Stat(path); missing == nil && info.Mode().IsRegular() {
					err = cmp.Or(err, requireUnchangeable(path, agent))
				}
			}
		}
	}
	return at("command", err)
}

// requireUnchangeable refuses a path that the agent could write or swap.
func requireUnchangeable(path string, agent account.Account) error {
	way := wayTo(path, nil)
	writable, err := agent.Writable(way...)
	resolved, _ := filepath.EvalSymlinks(path)
	for _, step := range way {
		var stat unix.Stat_t
		if unix.Lstat(step, &stat) != nil {
			continue
		}
		// In a sticky folder, only its owner can swap an entry that is there.
		safe := stat.Mode&unix.S_IFMT == unix.S_IFLNK || stat.Mode&unix.S_ISVTX != 0 && stat.Mode&unix.S_IFMT == unix.S_IFDIR && resolved != "" && resolved != step
		if int(stat.Uid) == agent.UID || !safe && slices.Contains(writable, step) {
			return fmt.Errorf("the agent's user %s can change %s, and so what runs with the key; keep %s where no agent can write", agent.Name, step, path)
		}
	}
	return err
}

// wayTo adds every folder and link that the kernel passes on its way to a path.
func wayTo(path string, way []string) []string {
	if path == "" || slices.Contains(way, path) {
		return way
	}
	way = wayTo(filepath.Dir(path), append(way, path))
	target, notLink := os.Readlink(path)
	if notLink == nil && !filepath.IsAbs(target) {
		folder, _ := filepath.EvalSymlinks(filepath.Dir(path))
		target = filepath.Join(folder, target)
	}
	return wayTo(target, way)
}
