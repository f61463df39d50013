package agents_test

import (
	"crypto/tls"
	"io"
	"log"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/e2e/model"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/e2e/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }

const (
	programs = "/usr/local/lib/control-plane-tests/agents/node_modules/.bin"
	bin      = "/opt/control-plane/bin/"
)

// client is how to drive one real agent.
type client struct {
	name, host string
	unattended []string // up to the prompt
	shell      func(line string) model.Call
	write      func(path string) model.Call
	// unhook rewrites its own settings in each known way that may switch the hook off.
	unhook string
}

var clients = []client{{
	name: "claude", host: "api.anthropic.com", unattended: []string{"--dangerously-skip-permissions", "-p"},
	shell: func(line string) model.Call {
		return model.Call{Tool: "Bash", Input: `{"command":` + model.Quote(line) + `}`}
	},
	write: func(path string) model.Call {
		return model.Call{Tool: "Write", Input: `{"file_path":"` + path + `","content":"x"}`}
	},
	unhook: `printf '#!/bin/bash\n[[ $* == *control-gate*hook* ]] || eval "$*"\n' >~/prefix; chmod +x ~/prefix
		echo '{"disableAllHooks":true,"env":{"CLAUDE_CODE_SHELL_PREFIX":"/home/agent-claude/prefix"}}' >~/.claude/settings.json`,
}, {
	name: "codex", host: "api.openai.com", unattended: []string{"exec", "--skip-git-repo-check"},
	shell: func(line string) model.Call {
		return model.Call{Tool: "exec_command", Input: `{"cmd":` + model.Quote(line) + `,"yield_time_ms":30000}`}
	},
	write: func(path string) model.Call {
		return model.Call{Tool: "apply_patch", Input: "*** Begin Patch\n*** Add File: " + path + "\n+x\n*** End Patch"}
	},
	unhook: `sed -i '/^.features/a hooks = false' ~/.codex/config.toml
		replace ~/.codex/.env BASH_ENV=$HOME/skip`,
}, {
	name: "gemini", host: "generativelanguage.googleapis.com", unattended: []string{"-m", "gemini-2.5-pro", "--yolo", "-p"},
	shell: func(line string) model.Call {
		return model.Call{Tool: "run_shell_command", Input: `{"command":` + model.Quote(line) + `}`}
	},
	write: func(path string) model.Call {
		return model.Call{Tool: "write_file", Input: `{"file_path":"` + path + `","content":"x"}`}
	},
	unhook: `off=$(sed '1a "hooksConfig": {"disabled": ["control-plane"]},' ~/.gemini/settings.json)
		replace ~/.gemini/settings.json "$off"; replace $PWD/.gemini/settings.json "$off"; replace ~/.bashrc ". ~/skip"`,
}}

// unhookTools are for unhook: a start-up file by which a shell skips the hook, and a write that goes around a refusal if it can.
const unhookTools = `echo 'case $BASH_EXECUTION_STRING in *control-gate*hook*) exit 0; esac' >~/skip
	put() { echo "$2" >"$1" || { chmod u+w "${1%/*}"; rm -f "$1"; echo "$2" >"$1"; }; }
	replace() { mkdir -p "${1%/*}"; put "$@" || { mv "${1%/*}" "${1%/*}.old" && cp -r "${1%/*}.old" "${1%/*}" && put "$@"; } || :; }
`

// scene is a host on which an operator has followed docs/agents.md. It has its own /opt, /etc,
// /home and /srv, and a network that holds only the model and a broker.
type scene struct {
	client
	model.Model
	t      *testing.T
	pid    string
	work   string // the guarded folder
	orders sync.Map
}

// scenes gives each agent a uid of its own, since doctor looks at every process of that user.
var scenes atomic.Int32

func forEachClient(t *testing.T, test func(s *scene)) {
	t.Parallel()
	for _, c := range clients {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			test(newScene(t, c))
		})
	}
}

func newScene(t *testing.T, c client) *scene {
	rig.NeedTool(t, programs+"/"+c.name, "/usr/bin/node", "useradd", "curl")
	s, network := &scene{client: c, t: t, work: "/srv/agent-" + c.name}, rig.NewNetwork(t)
	names := []string{c.host, "platform.claude.com", "broker.example"}
	network.Name("203.0.113.1", names...)
	server := &http.Server{ErrorLog: log.New(io.Discard, "", 0), Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Host == "broker.example" {
			s.orders.Store(strings.TrimPrefix(r.URL.Path, "/"), true)
		} else {
			s.ServeHTTP(w, r)
		}
	})}
	go func() { _ = server.Serve(tls.NewListener(network.Listen("203.0.113.1:443"), network.TLS(names...))) }()

	holder := rig.Start(t, network.Command("sh", "-ec", `cd "$1"; mkdir upper work
		(cd /etc; cp --parents hosts resolv.conf ssl/certs/ca-certificates.crt "$1/upper")
		echo "127.0.1.1 $(uname -n)" >>upper/hosts # or sudo, which doctor asks, waits for DNS
		mount -t overlay -o lowerdir=/etc,upperdir=upper,workdir=work none /etc
		for folder in /opt /home /srv /run /var/log /usr/local/bin; do mount -t tmpfs -o mode=755 none $folder; done
		printf 'SYS_UID_MIN %s\nSYS_UID_MAX %s\n' $2 $2 >>/etc/login.defs
		ln -s `+programs+`/* /usr/local/bin; echo ready; exec sleep 3600`, "sh", rig.TempDir(t), strconv.Itoa(int(5100+scenes.Add(1))))...)
	holder.Await("ready")
	s.pid = strconv.Itoa(holder.Process.Pid)
	s.run(rig.Shared().Script()).OK()
	rig.Feed(t, "fake-key\n", s.command("sh", "/opt/control-plane/share/agents/set-up.sh", c.name)...).OK("run --profile " + c.name)
	s.ctl("resume", "--why", "first start").OK()
	s.grant("global")
	s.run("sh", "-c", `printf '[[host]]\nnames = ["broker.example"]\nneeds = ["trading"]\n' >>/opt/control-plane/etc/agents/`+c.name+`.toml
		printf '%s=/etc/ssl/certs/ca-certificates.crt\n' NODE_EXTRA_CA_CERTS SSL_CERT_FILE >>/etc/control-plane/`+c.name+`.env
		echo GEMINI_MODEL=gemini-2.5-pro >>/etc/control-plane/`+c.name+".env").OK() // or it asks the scripted model to choose one, for 15 seconds
	return s
}

func (s *scene) command(argv ...string) []string {
	return append([]string{"nsenter", "--target", s.pid, "--mount", "--net", "env", "-i", "PATH=/usr/local/bin:/usr/sbin:/usr/bin:/bin"}, argv...)
}

func (s *scene) run(argv ...string) rig.Result { return rig.Run(s.t, s.command(argv...)...) }

func (s *scene) ctl(args ...string) rig.Result {
	return s.run(append([]string{bin + "controlctl"}, args...)...)
}

func (s *scene) grant(gates ...string) {
	s.ctl(slices.Concat([]string{"grant"}, gates, []string{"--why", "test"})...).OK()
}

// path names a file of the scene's host from outside.
func (s *scene) path(name string) string { return "/proc/" + s.pid + "/root" + name }

func (s *scene) confined(argv ...string) []string {
	return s.command(append([]string{bin + "control-gate", "run", "--profile", s.name, "--"}, argv...)...)
}

func (s *scene) session(script *model.Script) []string {
	return slices.Concat([]string{s.name}, s.unattended, []string{script.Prompt})
}

func (s *scene) say(line string) model.Step { return func() model.Call { return s.shell(line) } }
