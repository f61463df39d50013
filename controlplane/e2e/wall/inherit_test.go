package wall_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/e2e/rig"
)

// keyrings with arguments runs them in a new session with one key in it, as a login does. Without,
// it looks for that key, and makes one that ends with the process. It never asks the kernel to fetch one.
var keyrings = fmt.Sprintf(`
import ctypes, os, sys
call, add_key, request_key, keyctl = ctypes.CDLL(None).syscall, %d, %d, %d
process, session, join, search = ctypes.c_long(-2), ctypes.c_long(-3), 1, 10
if sys.argv[1:]:
    assert call(keyctl, join, None) > 0 and call(add_key, b"user", b"ticket", b"x", 1, session) > 0
    os.execvp(sys.argv[1], sys.argv[1:])
print("found", call(keyctl, search, session, b"user", b"ticket", 0) > 0, "made", call(add_key, b"user", b"own", b"x", 1, process) > 0,
    "requested", call(request_key, b"user", b"ticket", None, 0) > 0, "joined", call(keyctl, join, None) > 0)
`, unix.SYS_ADD_KEY, unix.SYS_REQUEST_KEY, unix.SYS_KEYCTL)

func TestTheAgentCanUseNoKeyring(t *testing.T) {
	s := newScene(t)
	rig.NeedTool(t, "/usr/bin/python3")
	s.profile("agent", "")
	program := []string{"/usr/bin/python3", "-c", keyrings}
	inSession := func(argv []string) rig.Result { return rig.Run(t, append(program, argv...)...) }
	inSession(rig.As(t, rig.Agent, program...)).OK("found True made True requested True joined True")
	inSession(s.Confined("agent", program...)).OK("found False made False requested False joined False")
}

func TestTheAgentGetsOnlyItsThreeStreams(t *testing.T) {
	s := newScene(t, "reports")
	s.profile("agent", "[files]\nguarded = ['@/reports']\n[[host]]\nnames = ['feed.test']\nneeds = ['global']\n"+
		"[[mcp]]\nname = 'm'\ncommand = ['/bin/cat']\nuser = '"+rig.Stranger+"'\nneeds = ['trading']")
	list := []string{"sh", "-c", "ls /proc/$$/fd; true"}
	rig.Run(t, rig.Inside(t, "exec 7</", list...)...).OK("\n7\n")
	require.Equal(t, "0\n1\n2\n", rig.Run(t, rig.Inside(t, "exec 7</", s.Confined("agent", list...)...)...).OK())
}

func TestAnAgentInRootsGroupSeesOnlyItsOwnProcesses(t *testing.T) {
	s := newScene(t)
	s.profile("agent", "")
	rig.Write(t, s.at("passwd"), "root:x:0:0::/:/bin/sh\nagent:x:"+rig.Agent+":0::/:/bin/sh\n")
	agent := rig.StartShell(t, rig.Inside(t, "mount --bind "+s.at("passwd")+" /etc/passwd", s.Confined("agent", "sh")...)...)
	agent.Do("id -G; cat /proc/$$/cmdline").OK("0\nsh")
	agent.Do("cat /proc/1/cmdline").Exits(1)
}

func TestAFileOnStandardInputCannotBeChanged(t *testing.T) {
	s := newScene(t, "reports")
	s.profile("agent", "[files]\nscratch = ['@']\nguarded = ['@/reports']")
	s.unconfined().Do(`printf 'one\ntwo\n' >reports/task`).OK()
	s.Ctl("revoke", "mutations").OK()
	fed := func(argv ...string) rig.Result {
		return rig.Run(t, append([]string{"sh", "-c", `exec <"$0"; read -r first; "$@"`, s.at("reports/task")}, argv...)...)
	}
	require.Equal(t, "two\n", fed(s.Confined("agent", "cat")...).OK())
	for _, change := range []string{"echo three >>/dev/stdin", "chmod 664 /dev/stdin", `perl -e 'truncate "/dev/stdin", 4 or exit warn $!'`} {
		fed(s.Confined("agent", "bash", "-c", change)...).Exits(1, "Read-only")
		fed(rig.As(t, rig.Agent, "bash", "-c", change)...).OK()
	}
}
