// Package soak keeps one confined agent busy while its gates change at random, and then judges by the audit log.
package soak

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/rpc"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/e2e/rig"
)

var (
	length = flag.Duration("soak", 8*time.Second, "how long the agent works, at least")
	seed   = flag.Uint64("seed", 1, "chooses the commands, the actions and the pauses")
)

func TestMain(m *testing.M) {
	if len(os.Args) == 2 && os.Args[1] == "be-agent" {
		beAgent()
		return
	} else if len(os.Args) == 3 && os.Args[1] == "be-server" {
		_ = beServer(os.Args[2]) // an end before that of its input shows as a refusal or a missing cancel
		return
	}
	rig.Main(m)
}

const profile = `[files]
guarded = [%q]
[[host]]
names = ["feed.test", %q]
ports = [7496]
needs = ["trading"]
[[api]]
name = "broker"
port = 9001
upstream = "https://broker.test"
headers_file = %q
needs = ["trading"]
on_close = ["DELETE /orders"]
[[mcp]]
name = "broker"
command = [%q, "be-server", %q]
user = %q
needs = ["trading"]
on_close = [{ tool = "cancel_all", arguments = { id = "cancel_all" } }]`

type outcome struct {
	kind    string
	allowed bool
}

type soak struct {
	rig.Host
	outside
	t        *testing.T
	folder   string
	book     string // of the MCP server
	run      *rig.Process
	agent    *rpc.Client
	commands map[string]Window // by their reason
	expiring map[string]time.Duration
	samples  map[gauge][]int

	results sync.Mutex
	actions map[string]Action
	tally   map[outcome]int
}

func TestNothingPassesAClosedGateAndNothingLeaks(t *testing.T) {
	s := start(t)
	ctx, finish := context.WithCancel(t.Context())
	var lanes sync.WaitGroup
	defer lanes.Wait()
	defer finish()
	for n, kinds := range [][]string{{keptWrite, create, remove}, {keptConnection, newConnection}, {order}, {keptSession, freshSession}} {
		lanes.Go(func() { s.work(ctx, rand.New(rand.NewPCG(*seed, uint64(n+1))), kinds) })
	}
	random, began := rand.New(rand.NewPCG(*seed, 0)), time.Now()
	for time.Since(began) < *length || !s.sawPlenty() {
		require.True(t, s.run.Running(), "the run ended after %s: %s", time.Since(began), s.run.Said())
		require.Less(t, time.Since(began), *length+time.Minute, "too little was both allowed and refused")
		if s.operate(random); random.IntN(4) == 0 {
			s.emptyCaches()
		}
		s.measure(strconv.Itoa(s.run.Process.Pid))
	}
	finish()
	lanes.Wait()
	s.command("stop").OK()
	s.run.Wait().Exits(77)
	for id := range strings.FieldsSeq(rig.Read(t, s.folder+"/kept")) {
		s.note(id, "")
	}
	for line := range strings.Lines(rig.Read(t, s.book)) {
		var got arrival
		_, err := fmt.Sscan(line, &got.id, &got.at)
		require.NoError(t, err)
		s.add(got)
	}
	s.Ctl("audit", "verify").OK()
	s.requireFlat()
	s.judge()
}

func start(t *testing.T) *soak {
	network, private := rig.NewNetwork(t), rig.VisibleFolder(t)
	s := &soak{
		Host: rig.Install(t), t: t, folder: rig.AgentsFolder(t), book: private + "/book",
		commands: map[string]Window{}, expiring: map[string]time.Duration{},
		samples: map[gauge][]int{}, actions: map[string]Action{}, tally: map[outcome]int{},
	}
	s.serve(t, network)
	require.NoError(t, os.WriteFile(private+"/headers", []byte("Key: not-a-real-key\n"), 0o600))
	rig.Run(t, "install", fmt.Sprintf("/proc/%d/exe", os.Getpid()), private+"/agent").OK()
	rig.Run(t, "install", "-o", rig.Agent, "/dev/null", s.folder+"/kept").OK()
	rig.Run(t, "install", "-o", rig.Stranger, "/dev/null", s.book).OK()
	s.Profile("soak", fmt.Sprintf(profile, s.folder, feedAddress, private+"/headers", private+"/agent", s.book, rig.Stranger))
	s.command("resume").OK()
	s.command("grant", "global", "mutations", "save", "delete", "trading").OK()

	argv := network.Command(rig.Inside(t, "mount -t proc proc /proc", s.Confined("soak", private+"/agent", "be-agent")...)...)
	command := exec.Command(argv[0], argv[1:]...)
	input, err := command.StdinPipe()
	require.NoError(t, err)
	output, err := command.StdoutPipe()
	require.NoError(t, err)
	s.run, s.agent = rig.StartCommand(t, command), rpc.NewClient(pipes{output, input})
	require.NoError(t, s.agent.Call("Agent.Do", Action{}, new(Action)), s.run.Said())
	return s
}

// emptyCaches mounts the run's own /proc again. That drops the names which are not in use, as a shortage of memory does.
func (s *soak) emptyCaches() {
	rig.Run(s.t, "nsenter", "--mount", "--target", strconv.Itoa(s.run.Process.Pid), "mount", "-o", "remount", "/proc").OK()
}

// command runs controlctl with a reason of its own, and notes when.
func (s *soak) command(args ...string) rig.Result {
	why, began := fmt.Sprint("step ", len(s.commands)), now()
	result := s.Ctl(append(args, "--why", why)...)
	s.commands[why] = Window{began, now()}
	return result
}

// operate changes a gate. A grant may be refused, as when the one above runs out meanwhile: the log tells.
func (s *soak) operate(random *rand.Rand) {
	gate, dice := []string{"save", "delete", "trading"}[random.IntN(3)], random.IntN(3)
	if random.IntN(10) == 0 {
		gate = "mutations"
	}
	switch {
	case random.IntN(4) > 0 && now() < s.expiring[gate]: // most limits are left to run out
	case dice == 0:
		s.command("revoke", gate).OK()
	case dice == 1:
		s.command("grant", "mutations", "--until-reboot")
		s.command("grant", gate, "--for", "1s")
		s.expiring[gate] = now() + time.Second
	default:
		s.command("grant", "mutations", gate, "--until-reboot")
	}
	if random.IntN(4) > 0 { // else the next change follows at once
		time.Sleep(time.Duration(random.IntN(400)) * time.Millisecond)
	}
}

// work has the agent make attempts, one after another, and looks at the disk after each.
func (s *soak) work(ctx context.Context, random *rand.Rand, kinds []string) {
	for n := 0; ctx.Err() == nil; n++ {
		time.Sleep(time.Duration(random.IntN(120/len(kinds))) * time.Millisecond)
		action := Action{Kind: kinds[random.IntN(len(kinds))], ID: fmt.Sprint(kinds[0][:1], n), Path: s.folder + "/kept"}
		if action.Kind == create || action.Kind == remove {
			action.Path = fmt.Sprint(s.folder, "/", n%1000) // names come round, since the server may remember each one
		}
		if action.Kind == remove {
			assert.NoError(s.t, os.WriteFile(action.Path, nil, 0o644))
		}
		if s.agent.Call("Agent.Do", action, &action) != nil {
			return // the run has ended
		}
		if action.Kind == create && os.Remove(action.Path) == nil || action.Kind == remove && os.Remove(action.Path) != nil {
			s.note(action.ID, "")
		}
		s.results.Lock()
		s.actions[action.ID] = action
		s.tally[outcome{action.Kind, action.Failure == ""}]++
		s.results.Unlock()
	}
}

// sawPlenty reports whether grants have expired, and each kind was both allowed and refused once for each second.
func (s *soak) sawPlenty() bool {
	s.results.Lock()
	defer s.results.Unlock()
	for kind := range gateOf {
		if min(s.tally[outcome{kind, true}], s.tally[outcome{kind, false}]) < int(length.Seconds()) {
			return false
		}
	}
	return s.expiries() > 0
}
