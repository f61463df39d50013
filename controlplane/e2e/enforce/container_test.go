package enforce_test

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/e2e/rig"
)

// TestTheComposeExample builds its container with bubblewrap, since Docker needs an engine.
func TestTheComposeExample(t *testing.T) {
	s := serve(t)
	rig.NeedRoot(t)
	rig.NeedTool(t, "bwrap")
	var compose struct {
		Services map[string]struct {
			User                string
			Entrypoint, Volumes []string
		}
	}
	require.NoError(t, yaml.Unmarshal([]byte(rig.Read(t, s.Path("share/examples/compose.yaml"))), &compose))
	service := compose.Services["agent"]
	uid, _, _ := strings.Cut(service.User, ":")
	container := []string{"bwrap", "--unshare-all", "--as-pid-1", "--die-with-parent", "--proc", "/proc", "--dev", "/dev", "--ro-bind", "/usr", "/usr"}
	for _, folder := range []string{"/bin", "/lib", "/lib64"} {
		container = append(container, "--ro-bind-try", folder, folder)
	}
	onThisHost := strings.NewReplacer(controlplane.DefaultRoot, s.Root, controlplane.RunFolder, filepath.Dir(s.Socket()))
	for _, volume := range service.Volumes {
		parts := strings.Split(volume, ":")
		require.Equal(t, "ro", parts[2])
		require.DirExists(t, onThisHost.Replace(parts[0]))
		container = append(container, "--ro-bind", onThisHost.Replace(parts[0]), parts[1])
	}
	const work = `cd /opt/control-plane; ls; rm /run/control-plane/gate.sock 2>&1
		while sleep 0.05; do bin/control-gate check save 2>/dev/null && echo saving; grep TRADING_EFF status/latest.txt; done`
	agent := rig.Start(t, rig.As(t, uid, slices.Concat(container, service.Entrypoint, []string{"sh", "-c", work})...)...)
	agent.Await("saving\nTRADING_EFFECTIVE=ON")
	require.Regexp(t, "^bin\nstatus\nrm: .*Read-only", agent.Said())

	s.kill()
	s.Serve(s.Socket())
	s.Ctl("revoke", "trading").OK() // what follows this line comes from the new server
	agent.Await("saving\nTRADING_EFFECTIVE=OFF")
	s.Ctl("stop").OK()
	agent.Wait().Exits(77, "emergency")
}

func TestAContainersRootCannotTraceItsSupervisor(t *testing.T) {
	s := serve(t)
	rig.NeedRoot(t)
	run := []string{"unshare", "--pid", "--kill-child", "--mount-proc", rig.Shared().Path("bin/control-gate"), "run", "--socket", s.Socket()}
	rig.Run(t, append(run, "sh", "-c", "id -u; cat /proc/self/environ >/dev/null && cat /proc/1/mem")...).Exits(1, "0\n", "Permission denied")
	rig.Run(t, append(run, "--root", s.Root, "true")...).Exits(1, "must not run as root")
}
