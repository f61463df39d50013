// Package fleet_test runs hosts against a real etcd, set up by the commands of docs/fleet.md.
package fleet_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/e2e/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }

const (
	etcdFolder = "/usr/local/lib/control-plane-tests/etcd"
	endpoints  = "https://10.0.0.1:2379,https://10.0.0.2:2379,https://10.0.0.3:2379"
	stopKey    = "/control-plane/stop"
)

// lab is three members and the operator in one network namespace, and a bridge to the hosts' own.
type lab struct {
	t       *testing.T
	folder  string // on disk, since each member reserves 128 MB
	network string
	members [3]*rig.Process
	hosts   int
}

func manual(t *testing.T, phrase string) string {
	return rig.CodeBlock(rig.Read(t, rig.Shared().Path("share/docs/fleet.md")), phrase)
}

// newOfflineLab has certificates, and no member running.
func newOfflineLab(t *testing.T) *lab {
	t.Parallel()
	rig.NeedRoot(t)
	rig.NeedTool(t, etcdFolder+"/etcd", etcdFolder+"/etcdctl", etcdFolder+"/etcdutl", "openssl", "ip")
	l := &lab{t: t, folder: t.TempDir(), network: newNetwork(t)}
	l.sh("ip link add bridge0 type bridge; ip link set bridge0 up; for n in 1 2 3; do ip address add 10.0.0.$n/24 dev bridge0; done").OK()
	l.sh(manual(t, "openssl req")).OK()
	rig.Write(t, l.path("operator.toml"), l.config("operator"))
	return l
}

func newLab(t *testing.T) *lab {
	l := newOfflineLab(t)
	l.start(0, 1, 2)
	l.sh(manual(t, "auth enable")).OK()
	return l
}

func newNetwork(t *testing.T) string {
	path := filepath.Join(rig.TempDir(t), "net")
	rig.Write(t, path, "")
	rig.Run(t, "unshare", "--net="+path, "ip", "link", "set", "lo", "up").OK()
	t.Cleanup(func() { require.NoError(t, syscall.Unmount(path, syscall.MNT_DETACH)) })
	return path
}

func (l *lab) path(name string) string { return filepath.Join(l.folder, name) }

func (l *lab) command(argv ...string) []string {
	return append([]string{"nsenter", "--net=" + l.network, "env", "--chdir", l.folder, "PATH=" + etcdFolder + ":" + os.Getenv("PATH")}, argv...)
}

func (l *lab) sh(script string) rig.Result { return rig.Run(l.t, l.command("sh", "-ec", script)...) }

// config is the manual's file, for another certificate.
func (l *lab) config(name string) string {
	return strings.NewReplacer("alpha", name, "/etc/control-fleet", l.folder).Replace(manual(l.t, "endpoints = "))
}

func (l *lab) start(members ...int) {
	for _, n := range members {
		l.members[n] = rig.Start(l.t, l.command(fmt.Sprint("N=", n+1), "ETCD_UNSAFE_NO_FSYNC=true", "ETCD_QUOTA_BACKEND_BYTES=4000000",
			"sh", "-c", manual(l.t, "exec etcd"))...)
	}
	for _, n := range members {
		l.members[n].Await("ready to serve client requests")
	}
}

func (l *lab) kill(members ...int) {
	for _, n := range members {
		l.members[n].Signal(syscall.SIGKILL)
		l.members[n].Wait()
	}
}

func (l *lab) leader() (leader int) {
	rig.Until(l.t, "a leader", func() bool {
		for n, line := range strings.Split(l.etcdctl("root", "endpoint", "status").Out, "\n") {
			if leader = n; strings.Contains(line, ", true, ") {
				return true
			}
		}
		return false
	})
	return leader
}

func (l *lab) etcdctlCommand(user string, args ...string) []string {
	return l.command(append([]string{"etcdctl", "--endpoints", endpoints, "--command-timeout", "30s", "--cacert", "ca.pem", "--cert", user + ".pem", "--key", user + ".key"}, args...)...)
}

func (l *lab) etcdctl(user string, args ...string) rig.Result {
	return rig.Run(l.t, l.etcdctlCommand(user, args...)...)
}

// fleetCommand is control-fleet on the operator's machine, which has no install.
func (l *lab) fleetCommand(args ...string) []string {
	return l.command(append([]string{rig.Shared().Path("bin/control-fleet"), "--root", l.path("none"), "--config", "operator.toml"}, args...)...)
}

func (l *lab) fleet(args ...string) rig.Result { return rig.Run(l.t, l.fleetCommand(args...)...) }
