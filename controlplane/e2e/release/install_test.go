package release_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/e2e/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }

func deploy(h rig.Host, release rig.Release) rig.Result {
	return rig.Run(h.T, "sh", release.Script(), "--root", h.Root)
}

// requireRefused requires of the script, and of the deployer alone, that nothing is installed.
func requireRefused(t *testing.T, release rig.Release, about string) {
	h := rig.Place(t, rig.TempDir(t))
	require.Equal(t, 1, deploy(h, release).Code, about)
	if !strings.Contains(about, "control-deploy") { // a damaged deployer is the script's to catch
		rig.Run(t, release.Path("bin/control-deploy"), "install", "--root", h.Root).Exits(1, "Nothing was installed")
	}
	require.NoDirExists(t, h.Root, about)
}

func flip(t *testing.T, path string, at int64, bit byte) {
	rig.Run(t, "chmod", "u+w", path).OK()
	// Another process writes, because a program that this one has open for writing may not run.
	content := rig.Read(t, path)
	rig.Feed(t, string([]byte{content[at] ^ bit}), "dd", "of="+path, "bs=1", fmt.Sprint("seek=", at), "conv=notrunc").OK()
}

// slim is a release in which every program but the deployer is a stub, so that it is quick to check.
func slim(t *testing.T) rig.Release {
	release := rig.Unpack(t)
	rig.Run(t, "sh", "-ec", `cd "$1"; for program in bin/*; do [ $program = bin/control-deploy ] || echo stub >$program; done`, "sh", string(release)).OK()
	release.Resum(t)
	return release
}

func TestOneFlippedBitInAnyPackagedFileInstallsNothing(t *testing.T) {
	t.Parallel()
	whole, small := rig.Unpack(t), slim(t)
	sums := rig.Read(t, whole.Path("SHA256SUMS"))
	for _, name := range whole.Files(t) {
		release := whole
		if strings.HasPrefix(name, "share/") {
			release = small
		}
		places := map[int64]byte{int64(len(rig.Read(t, release.Path(name)))) / 2: 1}
		switch name {
		case "SHA256SUMS": // sha256sum forgives a capital, and passes over a line that it cannot read
			places[int64(strings.IndexAny(sums, "abcdef"))], places[int64(strings.Index(sums, "  bin/control-deploy"))-1] = 0x20, 0x80
		case "deploy_control_plane.sh":
			places = map[int64]byte{20: 1} // in a comment, so that the script still runs
		}
		for at, bit := range places {
			flip(t, release.Path(name), at, bit)
			requireRefused(t, release, name)
			flip(t, release.Path(name), at, bit)
		}
	}
	deploy(rig.Place(t, rig.TempDir(t)), whole).OK()
	deploy(rig.Place(t, rig.TempDir(t)), small).OK()
}

func TestAMissingUnlistedOrLinkedFileInstallsNothing(t *testing.T) {
	t.Parallel()
	template := slim(t)
	for _, damage := range []string{
		"rm etc/tools.toml", "rm SHA256SUMS", "touch bin/extra", "mkdir state; touch state/emergency_stop",
		"mv README.md ..; ln -s ../README.md .", "sed -i /control-gate$/d SHA256SUMS",
	} {
		release := rig.Release(filepath.Join(rig.TempDir(t), "release"))
		rig.Run(t, "cp", "-a", string(template), string(release)).OK()
		rig.Run(t, "sh", "-ec", "cd "+string(release)+"; "+damage).OK()
		requireRefused(t, release, damage)
	}
	deploy(rig.Place(t, rig.TempDir(t)), template).OK()
}

func TestTheScriptRunsNoProgramThatItHasNotChecked(t *testing.T) {
	t.Parallel()
	release, ran := rig.Unpack(t), filepath.Join(rig.TempDir(t), "ran")
	rig.Run(t, "sh", "-ec", `cd "$1"; printf '#!/bin/sh\ntouch %s\n' "$2" >bin/control-deploy`, "sh", string(release), ran).OK()
	rig.Run(t, release.Script()).Exits(1, "bin/control-deploy: FAILED")
	rig.Run(t, "sed", "-i", "/control-deploy/s/^./x/", release.Path("SHA256SUMS")).OK()
	rig.Run(t, release.Script()).Exits(1, "does not cover")
	require.NoFileExists(t, ran)
}

func TestWhereChattrIsImpossibleItRefusesBeforeAnyChange(t *testing.T) {
	t.Parallel()
	for folder, wrapper := range map[string][]string{
		rig.Mount(t, "ramfs", "mode=755"): {"env"},
		rig.TempDir(t):                    {"setpriv", "--bounding-set=-linux_immutable"}, // as in Docker
	} {
		h := rig.Place(t, folder)
		rig.Run(t, append(wrapper, h.Command("control-deploy", "install")...)...).Exits(1, "--allow-plain-audit")
		require.Empty(t, rig.Run(t, "ls", "-A", folder).OK())
		rig.Run(t, append(wrapper, h.Command("control-deploy", "install", "--allow-plain-audit")...)...).OK("plain file")
		h.Deploy("verify").Exits(1, "not append-only")
		h.Deploy("verify", "--allow-plain-audit").OK()
	}
}

func TestATrialWithoutRoot(t *testing.T) {
	t.Parallel()
	home := rig.TempDir(t)
	as := func(argv ...string) rig.Result { return rig.Run(t, rig.As(t, rig.Agent, argv...)...) }
	as(rig.Shared().Script()).Exits(1, "use sudo", "--root DIR")
	require.NoError(t, os.Chown(home, 4242, 4242))
	h := rig.Place(t, filepath.Join(home, "it's new"))
	require.NotContains(t, as(rig.Shared().Script(), "--root", h.Root).OK("trial", "EMERGENCY_EFFECTIVE=ON", `it'\''s new`), "sudo ")
	as(h.Command("controlctl", "resume", "--why", "x")...).OK()
	as(h.Command("controlctl", "grant", "global", "--why", "x")...).OK()
	as(h.Command("control-gate", "run", "echo", "ran")...).OK("ran")
	as(h.Command("controlctl", "doctor")...).OK()
	require.Equal(t, "uid 4242", h.Log()[1][1], "only root's SUDO_USER is believed")
	h.Reader("check", "global").Exits(1, "untrusted")

	// With sudo, out of habit.
	require.Empty(t, h.Ctl("status").Exits(1, "it is a trial")+h.Ctl("doctor").Exits(1, "it is a trial"))
	h.Ctl("stop").OK("STOPPED. ")
	as(h.Command("control-reader", "check", "global")...).Exits(1, "the emergency stop is on")
	as(h.Command("controlctl", "resume", "--why", "x")...).OK()
	as(h.Command("controlctl", "doctor")...).OK()
	as(h.Command("control-deploy", "uninstall")...).OK()
}

func TestInstallingNeverOpensAGate(t *testing.T) {
	t.Parallel()
	rig.NeedRoot(t)
	for _, damage := range []string{"chmod 777 state", "chmod 775 .", "chown 4242 state", "chown 4242 .", "mv state real; ln -s real state"} {
		h := rig.Granted(t)
		rig.Run(t, "sh", "-ec", "cd "+h.Root+"; "+damage).OK()
		before := h.Tree(".")
		fix := regexp.MustCompile(`fix: sudo (.*)`).FindStringSubmatch(h.Deploy("install").Err)
		require.Equal(t, before, h.Tree("."), damage)
		rig.Run(t, "sh", "-c", fix[1]).OK()
		if !strings.HasPrefix(damage, "mv") {
			h.Deploy("install").OK("EMERGENCY_EFFECTIVE=ON")
			h.Deploy("verify").OK()
		}
	}
}

func TestInstallingChangesNoStateFileAndCreatesMissingOnesClosed(t *testing.T) {
	t.Parallel()
	h := rig.Granted(t)
	h.Type("trading_execution", "broken")
	require.NoError(t, errors.Join(os.Chmod(h.Path("state/save_execution"), 0o666), os.Remove(h.Path("state/delete_execution"))))
	before := h.Tree("state")
	h.Deploy("install").Exits(1, "save_execution has mode 0666", " stop || ")
	after := h.Tree("state")
	delete(after, "state/delete_execution")
	require.Equal(t, before, after)
	h.RequireOpen("global", "mutations")
	require.NoError(t, os.Remove(h.Path("state/emergency_stop")))
	h.Deploy("install")
	require.Equal(t, "OFF\nON\n", rig.Read(t, h.Path("state/delete_execution"))+rig.Read(t, h.Path("state/emergency_stop")))
}

func TestOnlyAnInstallWithoutControlctlStartsAChain(t *testing.T) {
	t.Parallel()
	h := rig.Install(t)
	require.NoError(t, errors.Join(os.Remove(h.Path("audit/control_audit.head")), os.Remove(h.Path("README.md"))))
	h.Deploy("install").OK("head is lost")
	h.Ctl("audit", "verify").Exits(1)
	require.NoError(t, os.Remove(h.Path("bin/controlctl")))
	h.Deploy("install").OK()
	h.Ctl("audit", "verify").OK()
}

func TestSomeoneElsesFolderIsNeitherTakenNorRemoved(t *testing.T) {
	t.Parallel()
	h := rig.Place(t, rig.TempDir(t))
	for _, name := range []string{"bin/tool", "share/notes", "state/history", "audit/control_audit.log", "old/control_reader.py"} {
		rig.Write(t, h.Path(name), "mine")
	}
	before := h.Tree(".")
	h.Deploy("install").Exits(1, "no install")
	h.Deploy("uninstall").Exits(1, "no control plane")
	require.Equal(t, before, h.Tree("."))
	rig.Host{T: t, Root: rig.TempDir(t)}.Deploy("uninstall").Exits(1)
}

func TestVerifyComparesFilesAndModes(t *testing.T) {
	t.Parallel()
	for damage, finding := range map[string]string{
		"echo >>bin/control-gate": "does not match", "rm share/CHANGELOG.md": "CHANGELOG.md", "chmod u+w README.md": "mode 0644", "chmod 755 state": "mode 0755",
	} {
		h := rig.Install(t)
		rig.Run(t, "sh", "-ec", "cd "+h.Root+"; sha256sum -c SHA256SUMS; echo >>etc/tools.toml").OK()
		h.Deploy("verify").OK()
		rig.Run(t, "sh", "-ec", "cd "+h.Root+"; "+damage).OK()
		h.Deploy("verify").Exits(1, finding)
		h.Deploy("install").OK("Installed")
		h.Deploy("verify").OK()
	}
}
