package fleet_test

import (
	"debug/elf"
	"debug/gosym"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/e2e/rig"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/fleetnote"
)

func TestNothingInEtcdOpensAGate(t *testing.T) {
	l := newLab(t)
	h := l.join("alpha", longSilence)
	for _, garbage := range []string{"", "OFF", "null", `{"cleared":"true"}`, `{"cleared":true} x`, `{"cleared":false,"cleared":true}`, "\x00\xff\x1b[2J\n", strings.Repeat("[", 500_000)} {
		if garbage == "" {
			l.etcdctl("root", "put", stopKey, "").OK()
		} else {
			rig.Feed(t, garbage, l.etcdctlCommand("root", "put", stopKey)...).OK()
		}
		h.awaitStop("fleet:unknown")
		h.resume().Exits(1, "the fleet is stopped")
		l.fleet("clear", "--why", "test").OK("Cleared")
		h.awaitNoStop()
		h.GrantAll()
	}
	l.etcdctl("root", "del", stopKey).OK()
	h.awaitStop("removed")

	h.awaitNoStop()
	stopped := rig.Run(t, "sh", "-c", "stat -c '%n %i %z' "+h.Path("state/*")).OK("emergency_stop")
	for _, args := range [][]string{
		{"put", stopKey, `{"cleared":true,"stopped":false,"open":"global"}`},
		{"put", "/control-plane/hosts/alpha", `{"stopped":false,"open":"global trading"}`},
		{"put", "/control-plane/../state/emergency_stop", "OFF"},
		{"del", "--prefix", "/"},
	} {
		l.etcdctl("root", args...).OK()
		h.unfollow()
		h.follow()
	}
	require.Equal(t, stopped, rig.Run(t, "sh", "-c", "stat -c '%n %i %z' "+h.Path("state/*")).OK())

	l.etcdctl("root", "put", "/control-plane/hosts/\x1b[2J", "\x1b[2J").OK()
	require.NotContains(t, l.fleet("status").OK(`\x1b[2J`, "unreadable"), "\x1b")
}

func TestAHostCanNeitherClearAStopNorSpeakForAnother(t *testing.T) {
	l := newLab(t)
	h := l.join("alpha", longSilence)
	l.join("beta", longSilence)
	l.fleet("stop", "stays").OK()
	h.fleet("clear", "--why", "test").Exits(1, "permission denied", "operator")
	h.fleet("forget", "beta").Exits(1, "permission denied")
	h.fleet("stop").Exits(1, "This host is stopped", "permission denied")
	for _, args := range [][]string{{"del", stopKey}, {"put", "/control-plane/hosts/beta", "x"}, {"put", "/control-plane/hosts/alpha2", "x"}} {
		l.etcdctl("alpha", args...).Exits(1, "permission denied")
	}
	l.etcdctl("alpha", "put", "/control-plane/hosts/alpha", "x").OK()
	l.fleet("status").OK("STOPPED", "stays")

	misnamed := l.newHost("alpha", "1s")
	rig.Write(t, misnamed.Path(fleetnote.Config), strings.Replace(rig.Read(t, misnamed.Path(fleetnote.Config)), `"alpha"`, `"gamma"`, 1))
	misnamed.follower = rig.Start(t, misnamed.fleetCommand("follow")...)
	misnamed.follower.Await("permission denied")
	misnamed.awaitStop("no proof")
	misnamed.unfollow()
	require.NotContains(t, l.fleet("status").OK("beta"), "gamma")

	l.etcdctl("root", "user", "grant-role", "alpha", "operator").OK()
	h.fleet("stop").OK("This host is stopped", "2 of 2")
}

func TestTwoHostsOfOneNameStop(t *testing.T) {
	l := newLab(t)
	first, second := l.join("alpha", shortSilence), l.newHost("alpha", shortSilence)
	rig.Start(t, second.fleetCommand("follow")...)
	first.awaitStop("another host reports as alpha")
	second.awaitStop("another host reports as alpha")
}

func TestAFollowerThatCannotStartNamesTheCauseAndStopsItsHost(t *testing.T) {
	l := newOfflineLab(t)
	l.certify("beta", 0)
	for cause, h := range map[string]*host{`silence "30"`: l.newHost("alpha", "30"), "beta.pem expired at": l.newHost("beta", longSilence)} {
		h.fleet("follow").Exits(1, cause)
		h.awaitStop("cannot start", cause)
	}
	h := l.newHost("gamma", longSilence)
	rig.Run(t, "chmod", "666", h.Path(fleetnote.Config)).OK()
	h.fleet("follow").Exits(1, "etc/fleet.toml is untrusted")
}

// Whoever has a host's key can confirm in its place, and whoever can change its ca can play etcd.
func TestAFollowerRefusesAKeyOrAnAuthorityThatIsNotPrivate(t *testing.T) {
	l := newOfflineLab(t)
	for file, mode := range map[string]string{"alpha.key": "o+r", "alpha.pem": "o+w", "ca.pem": "g+w"} {
		l.sh("chmod 644 *.pem; chmod 640 alpha.key").OK()
		h := l.newHost("alpha", longSilence)
		h.follower = rig.Start(t, h.fleetCommand("follow")...)
		h.follower.Await("following as")
		h.unfollow()
		l.sh("chmod " + mode + " " + file).OK()
		follower := rig.Start(t, h.fleetCommand("follow")...)
		follower.Await("control-fleet: ")
		require.NotContains(t, follower.Said(), "following as")
		follower.Wait().Exits(1, "chmod 600 "+l.path(file))
		h.awaitStop("cannot start", file)
	}
}

func (l *lab) certify(name string, days int) {
	l.sh(fmt.Sprintf("openssl req -new -key %s.key -subj /CN=%[1]s | openssl x509 -req -CA ca.pem -CAkey ca.key -days %d -out %[1]s.pem", name, days)).OK()
}

func TestACertificateThatExpiresInUseIsNamedAndItsRenewalNeedsNoRestart(t *testing.T) {
	l := newLab(t)
	h := l.join("alpha", shortSilence)
	l.certify("alpha", 0)
	l.kill(0, 1, 2)
	l.start(0, 1, 2)
	h.follower.Await("alpha.pem expired at")
	h.awaitStop("no proof")
	l.certify("alpha", 1)
	h.awaitProof()
}

func TestAnEtcdThatTheAuthorityHasNotSignedIsRefused(t *testing.T) {
	l := newLab(t)
	l.fleet("status").OK()
	rig.Write(t, l.path("operator.toml"), strings.Replace(l.config("operator"), "ca.pem", "alpha.pem", 1))
	l.fleet("status").Exits(1, "unknown authority")
}

// The linker keeps only what a program can call.
func TestTheProgramHasNoCodeThatOpensAGate(t *testing.T) {
	opens := regexp.MustCompile(`internal/store\..*(Grant|Resume|opening|redeem)`)
	linked := func(program string, pattern *regexp.Regexp) (names []string) {
		file, err := elf.Open(rig.Shared().Path("bin/" + program))
		require.NoError(t, err)
		defer func() { require.NoError(t, file.Close()) }()
		lines, err := file.Section(".gopclntab").Data()
		require.NoError(t, err)
		table, err := gosym.NewTable(nil, gosym.NewLineTable(lines, file.Section(".text").Addr))
		require.NoError(t, err)
		for _, function := range table.Funcs {
			if pattern.MatchString(function.Name) {
				names = append(names, function.Name)
			}
		}
		return names
	}
	require.NotEmpty(t, linked("controlctl", opens))
	require.Empty(t, linked("control-fleet", opens))
}
