package wall_test

import (
	"errors"
	"net"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/e2e/rig"
)

func TestAProfileAsPeopleSaveItWorks(t *testing.T) {
	s := newScene(t, "my reports")
	rig.Write(t, s.Path("etc/agents/saved.toml"), strings.ReplaceAll(
		"\ufeff# saved elsewhere\r\nuser = '"+rig.Agent+"'\t\r\n\r\n[files]\r\n  guarded = [\r\n\t\"@//my reports/\", # the data\r\n]", "@", s.data))
	touch := s.Confined("saved", "touch", s.at("my reports/new"))
	rig.Run(t, touch...).OK()
	rig.Run(t, rig.Alone(t, s.Command("controlctl", "doctor")...)...).OK("etc/agents/saved.toml")
	s.Ctl("revoke", "save").OK()
	rig.Run(t, touch...).Exits(1, "Read-only")
}

func TestRunAndDoctorRefuseAMistakeAndNameItsLine(t *testing.T) {
	s := newScene(t, "a")
	require.NoError(t, os.Symlink("a", s.at("link")))
	rig.Write(t, s.at("file"), "")
	for lines, cause := range map[string]string{
		"[files]\ngaurded = ['@/a']":                   `line 3: unknown key "gaurded"`,
		"[files]\nGuarded = ['@/a']":                   `line 3: unknown key "Guarded"`,
		"[file]":                                       `line 2: unknown key "file"`,
		"[files]\ncommand = ['sh']":                    "move it above",
		"[files]\nguarded = '@/a'":                     "line 3: this value has the wrong form",
		"[files]\nguarded = [“@/a”]":                   "line 3: only ASCII",
		"[files]\nguarded = ['@/a'":                    "line 3",
		"[files]\nguarded = []\nguarded = []":          "line 4",
		"[files]\n\nguarded = ['@/missing']":           "line 4: guarded: there is no folder",
		"[files]\nhidden = ['@/file']":                 "line 3: hidden: " + s.at("file") + " is not a folder",
		"[files]\nscratch = ['@/link']":                "symlink",
		"[files]\nscratch = ['~/a']":                   "line 3: scratch: \"~/a\" must be a full path",
		"[files]\nscratch = ['']":                      "line 3",
		"[files]\nscratch = ['/']":                     "belongs to the wall",
		"[files]\nscratch = ['" + s.Root + "/etc']":    "overlaps the install",
		"[files]\nscratch = ['@/a']\nhidden = ['@/a']": "line 4: hidden: " + s.at("a") + " is scratch too",
		"workdir = '@/missing'":                        "line 2: workdir",
		"workdir = '@/a'\n[files]\nhidden = ['@']":     "line 2: workdir",
		"env_file = '@/missing'":                       "line 2: env_file",
		"env = { 'A=B' = 'c' }":                        "line 2",
		"publish = [70000]":                            "line 2",
		"[rule]":                                       "line 2: write [[rule]]",
		"[[rule]]\ntools = ['a']":                      "line 2: needs",
		"rule = [{ tools = ['a'], Needs = ['save'] }]": `line 2: unknown key "Needs"`,
		"# \xff": "line 2: this is not UTF-8",
		"[[rule]]\ntools = ['a']\nneeds = ['save']\n[[rule]]\ntools = ['b']\nneeds = ['sav']": `line 7: needs: unknown gate "sav"`,
	} {
		s.profile("agent", lines)
		require.Empty(t, rig.Run(t, s.Confined("agent", "echo", "ran")...).Exits(1, "etc/agents/agent.toml", cause))
		s.Ctl("doctor").Exits(1, cause)
	}
	s.profile("agent", "")
	rig.Run(t, s.Confined("agent", "echo", "ran")...).OK("ran")
	rig.Run(t, s.Confined("agent")...).Exits(1, "command")
	rig.Run(t, s.Confined("other", "true")...).Exits(1, "there is no", "other.toml")
	rig.Run(t, s.Confined("../tools", "true")...).Exits(1, "no profile's name")
	rig.Run(t, rig.As(t, rig.Agent, s.Confined("agent", "true")...)...).Exits(1, "sudo")
	for user, cause := range map[string]string{"root": "root", "65533": "helpers", "no-such-user": "no-such-user"} {
		rig.Write(t, s.Path("etc/agents/agent.toml"), "user = '"+user+"'")
		rig.Run(t, s.Confined("agent", "true")...).Exits(1, "line 1", cause)
	}
}

func TestAProfileThatOthersCanChangeIsRefused(t *testing.T) {
	s := newScene(t)
	s.profile("agent", "")
	for path, mode := range map[string]os.FileMode{"etc/agents/agent.toml": 0o644, "etc/agents": 0o755, "etc": 0o755} {
		require.NoError(t, os.Chmod(s.Path(path), mode|0o002))
		rig.Run(t, s.Confined("agent", "true")...).Exits(1, "untrusted", "chmod go-w")
		require.NoError(t, os.Chmod(s.Path(path), mode))
		rig.Run(t, s.Confined("agent", "true")...).OK()
	}
}

func TestNoProfileMayUndercutAnother(t *testing.T) {
	s := newScene(t, "srv/reports/build", "srv/reports/old", "srv/ticks", "alias")
	s.profile("other", "[files]\nguarded = ['@/srv/reports']\nscratch = ['@/srv/reports/build']\nadd_only = ['@/srv/ticks']")
	for lines, code := range map[string]int{
		"scratch = ['@/srv/reports']": 1, "scratch = ['@/srv']": 1, "scratch = ['@/srv/reports/old']": 1, "guarded = ['@/srv']": 1,
		"scratch = ['@/srv/reports/build']": 0, "add_only = ['@/srv']": 0, "guarded = ['@/srv/reports']": 0,
		"scratch = ['@/srv']\nhidden = ['@/srv/reports', '@/srv/ticks']": 0,
	} {
		s.profile("agent", "[files]\n"+lines)
		if result := rig.Run(t, s.Confined("agent", "true")...); result.Exits(code) == "" && code != 0 {
			require.Contains(t, result.Err, "etc/agents/other.toml", lines)
		}
	}
	s.profile("agent", "[files]\nscratch = ['@/alias']")
	for source, code := range map[string]int{"srv": 1, "srv/reports": 1, "srv/reports/old": 1, "alias": 0} {
		rig.Run(t, rig.Inside(t, "mount --bind "+s.at(source)+" "+s.at("alias"), s.Confined("agent", "true")...)...).Exits(code)
	}
	s.profile("other", "[files]\ngaurded = []")
	rig.Run(t, s.Confined("agent", "true")...).Exits(1, "other.toml line 3")
}

func TestAMissingKernelFeatureRefusesTheStart(t *testing.T) {
	s := newScene(t, "reports")
	rig.NeedTool(t, "strace")
	s.profile("agent", "[files]\nguarded = ['@/reports']")
	run := s.Confined("agent", "echo", "ran")
	require.Empty(t, rig.Run(t, rig.Inside(t, "mount --bind -o nodev /dev/null /dev/fuse", run...)...).Exits(1, "modprobe fuse"))
	failing := func(call string) rig.Result {
		return rig.Run(t, append([]string{"strace", "-fqq", "--seccomp-bpf", "-o", "/dev/null", "-e", "trace=" + call, "-e", "inject=" + call + ":error=ENOSYS"}, run...)...)
	}
	failing("acct").OK("ran")
	for _, call := range []string{"landlock_create_ruleset", "landlock_restrict_self", "seccomp", "mount_setattr", "move_mount", "chroot", "setns"} {
		result := failing(call)
		require.NotZero(t, result.Code, call)
		require.Empty(t, result.Out, call)
	}
}

// Where Landlock refuses sockets, there is nothing to name. tools/guest/wall-test has a kernel where it does not.
func TestASocketThatComesLaterIsRefusedOrNamedByDoctor(t *testing.T) {
	s := newScene(t)
	rig.NeedTool(t, "/usr/bin/python3")
	agent := s.shell("")
	listener, err := net.Listen("unix", s.at("late"))
	require.NoError(t, errors.Join(err, os.Chmod(s.at("late"), 0o666)))
	defer func() { _ = listener.Close() }()
	const connect = `/usr/bin/python3 -c 'import socket; socket.socket(socket.AF_UNIX).connect("late")'`
	s.unconfined().Do(connect).OK()
	require.Equal(t, agent.Do(connect).Code == 0, strings.Contains(s.Ctl("doctor").Out, "can reach the socket "+s.at("late")))
}
