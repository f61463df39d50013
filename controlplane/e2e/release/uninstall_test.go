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

func TestUninstallStopsSavesTheLogAndRemovesTheRest(t *testing.T) {
	t.Parallel()
	for _, afterRm := range []bool{false, true} {
		h, links := rig.Granted(t), rig.TempDir(t)
		h.Deploy("install", "--link", links).OK()
		rig.Run(t, filepath.Join(links, "controlctl"), "status", "--root", h.Root).OK()
		rig.Install(t).Deploy("install", "--link", links).Exits(1, "not a link to this install")
		log := rig.Read(t, h.LogPath())
		if afterRm {
			rig.NeedRoot(t)
			rig.Run(t, "rm", "-rf", h.Root).Exits(1)
		}
		saved := regexp.MustCompile(`saved as (.*)`).FindStringSubmatch(h.Deploy("uninstall", "--link", links).OK())[1]
		require.Equal(t, filepath.Base(saved)+"\n", rig.Run(t, "ls", "-A", filepath.Dir(h.Root)).OK())
		require.Empty(t, rig.Run(t, "ls", "-A", links).OK())
		added, whole := strings.CutPrefix(rig.Read(t, saved), log)
		require.True(t, whole)
		require.Contains(t, added, "| uninstall |")
		require.Equal(t, !afterRm, strings.Contains(added, "emergency_stop | OFF | ON"))
		h.Deploy("uninstall").OK(saved)
	}
}

func TestUninstallRemovesNoOtherRecords(t *testing.T) {
	t.Parallel()
	h := rig.Install(t)
	rig.Write(t, h.Path("audit/control_audit.log.1"), "older")
	h.Deploy("uninstall").Exits(1, "other files")
	require.Equal(t, "older", rig.Read(t, h.Path("audit/control_audit.log.1")))

	h, elsewhere := rig.Install(t), filepath.Join(rig.TempDir(t), "log")
	require.NoError(t, errors.Join(os.Rename(h.Path("audit"), elsewhere), os.Symlink(elsewhere, h.Path("audit"))))
	rig.Write(t, elsewhere+"/syslog", "others")
	h.Deploy("uninstall").OK()
	require.FileExists(t, elsewhere+"/syslog")
}

func TestAnUninstallThatCannotSaveTheLogRemovesNothingAndSaysSo(t *testing.T) {
	t.Parallel()
	folder, links := rig.Mount(t, "tmpfs", "mode=755"), rig.TempDir(t)
	h := rig.InstallIn(t, folder)
	h.Deploy("install", "--link", links).OK()
	besideIsReadOnly := fmt.Sprintf("mount --bind %[1]s %[1]s; mount -o remount,bind,ro %s", h.Root, folder)
	rig.Run(t, rig.Inside(t, besideIsReadOnly, h.Command("control-deploy", "uninstall", "--link", links)...)...).Exits(1, "nothing was removed")
	rig.Run(t, filepath.Join(links, "controlctl"), "doctor", "--root", h.Root).OK()
	require.Contains(t, h.Log()[len(h.Log())-1][5], "uninstall failed")
}

func TestUninstallKeepsTheEvidenceOfDamage(t *testing.T) {
	t.Parallel()
	for _, damaged := range []bool{false, true} {
		h := rig.Granted(t)
		if damaged {
			rig.Run(t, "sh", "-c", `chattr -a "$1"; sed -i 2d "$1"`, "sh", h.LogPath()).OK()
		}
		result := h.Deploy("uninstall")
		saved := regexp.MustCompile(`saved as (.*)`).FindStringSubmatch(result.OK())[1]
		require.Equal(t, damaged, strings.Contains(result.Err, "does not verify"))
		require.Equal(t, damaged, strings.Contains(rig.Read(t, saved), "does not verify"))
	}
}

var ownFiles = []string{
	"etc/tools.toml", "etc/agents/hermes.toml", "activity/record", "notes.txt", "backup/state/emergency_stop", "bin/my-script",
	"share/systemd/example-agent.service", "status/mine", "state/.owed/broker",
}

func TestUninstallLosesNoFileOfTheOperators(t *testing.T) {
	t.Parallel()
	for _, ownFilesystem := range []bool{false, true} {
		h, outside := rig.Place(t, rig.TempDir(t)), filepath.Join(rig.TempDir(t), "file")
		if ownFilesystem {
			h.Root = rig.Mount(t, "tmpfs", "mode=755")
		}
		h.Deploy("install").OK()
		for _, name := range ownFiles {
			rig.Write(t, h.Path(name), "mine")
		}
		rig.Write(t, outside, "mine")
		require.NoError(t, os.Symlink(filepath.Dir(outside), h.Path("link")))
		kept := regexp.MustCompile(`are in (.*)`).FindStringSubmatch(h.Deploy("uninstall").OK())[1]
		require.Equal(t, ownFilesystem, kept == h.Root)
		require.Equal(t, ownFilesystem, rig.Run(t, "test", "-e", h.Root).Code == 0)
		require.ElementsMatch(t, append(ownFiles, "link"), strings.Fields(rig.Run(t, "find", kept, "!", "-type", "d", "-printf", `%P\n`).OK()))
		require.FileExists(t, outside)
	}
}

func TestUninstallWarnsOfACancelThatHasNotGoneThrough(t *testing.T) {
	t.Parallel()
	require.Empty(t, rig.Install(t).Deploy("uninstall").Err)
	h := rig.Install(t)
	rig.Write(t, h.Path("state/.owed/trader@api@broker@1"), `{"failure":"the API answered 500"}`)
	h.Deploy("uninstall").OK("orders may be open: on_close of broker (profile trader)")
}
