// The promises under faults, crashes, power cuts and races, on the real programs.
package proof_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/e2e/rig"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/e2e/tracer"
)

func TestMain(m *testing.M) {
	tracer.Launcher()
	rig.Main(m)
}

var (
	save = controlplane.SetOf(controlplane.Save)
)

// scene is a command, and the state in which it runs.
type scene struct {
	name          string
	files         map[string]string // typed by hand over a state with every gate open; "" removes one
	recorded      bool              // whether the log knows of that
	command       string
	opens, closes controlplane.Set
}

var (
	grantScene = scene{ // delete and trading have old grants, which must not come back
		name: "grant", files: map[string]string{"global_autonomy": "OFF\n"}, recorded: true,
		command: "grant global save --for 1h --why test", opens: controlplane.SetOf(controlplane.Global) | save,
	}
	resumeScene = scene{
		name: "resume", files: map[string]string{"emergency_stop": "ON\n"},
		command: "resume --why test", opens: controlplane.SetOf(controlplane.EmergencyStop),
	}
	stopScene   = scene{name: "stop", command: "stop test", closes: controlplane.All}
	revokeScene = scene{name: "revoke", command: "revoke global", closes: controlplane.Positive &^ controlplane.SetOf(controlplane.Mutations)}
	writers     = []scene{
		grantScene, resumeScene, stopScene, revokeScene,
		{name: "refresh", files: map[string]string{"save_execution": "OFF\n"}, command: "refresh"},
		{name: "accept", files: map[string]string{"../audit/control_audit.head": ""}, command: "audit accept --why test"},
	}
)

// stage makes copies of one prepared install, in memory and without programs, which is quick
// enough to do for each of thousands of steps.
type stage struct {
	scene
	folder   string
	template rig.Host
	before   *controlplane.State
	logSize  int
}

func (s scene) prepare(t *testing.T) stage {
	folder := rig.Mount(t, "tmpfs", "mode=755")
	h := rig.InstallIn(t, folder).GrantAll()
	require.NoError(t, errors.Join(os.RemoveAll(h.Path("bin")), os.RemoveAll(h.Path("share"))))
	for file, content := range s.files {
		if h.Type(file, content); content == "" {
			require.NoError(t, os.Remove(h.Path("state/"+file)))
		}
	}
	if s.recorded {
		h.Ctl("refresh").OK()
	}
	return stage{s, folder, h, h.State(), len(rig.Read(t, h.LogPath()))}
}

func (s stage) fresh(t *testing.T) rig.Host {
	folder, err := os.MkdirTemp(s.folder, "")
	require.NoError(t, err)
	h := rig.Place(t, folder)
	require.NoError(t, os.CopyFS(h.Root, os.DirFS(s.template.Root)))
	return h
}

func (s stage) trace(h rig.Host, decide func(tracer.Step) tracer.Action) rig.Result {
	return tracer.Run(h.T, h.Command("controlctl", strings.Fields(s.command)...), scopeOf(h), decide)
}

func scopeOf(h rig.Host) func(string) bool {
	return func(path string) bool {
		return strings.HasPrefix(path, filepath.Dir(h.Root)) || strings.HasPrefix(path, controlplane.RunFolder) || path == controlplane.BootIDPath
	}
}

// lifted is what a state has opened, with the emergency stop as a member when it is off.
func lifted(state *controlplane.State) controlplane.Set {
	if state.Stopped() {
		return 0
	}
	return state.Open() | controlplane.SetOf(controlplane.EmergencyStop)
}

// violation holds a state, and what the log has gained, to promises 4 and 5.
func (s stage) violation(state *controlplane.State, log string) error {
	opened := lifted(state) &^ lifted(s.before)
	if unnamed := opened &^ s.opens; unnamed != 0 {
		return fmt.Errorf("opened without being named: %s", unnamed)
	}
	for g := range opened.Gates {
		record := regexp.MustCompile(`\| ` + g.File() + ` \| \S+ \| ` + state.Files[g].Raw.String() + `.* \| test \| ([0-9a-f-]{36}|unknown)\n`)
		if !record.MatchString(log[min(s.logSize, len(log)):]) {
			return fmt.Errorf("opened without a record: %s", g)
		}
		if g != controlplane.EmergencyStop && state.Files[g].ExpiresMS == controlplane.NoExpiry {
			return fmt.Errorf("opened without its time limit: %s", g)
		}
	}
	return nil
}

func (s stage) isDone(state *controlplane.State) bool {
	return lifted(state)&s.opens == s.opens && lifted(state)&s.closes == 0
}

// atEachStep runs a trial for step 0, 1 and so on, until the program has no such step. Trials run
// side by side, as some spend a second waiting for the lock.
func atEachStep(t *testing.T, workers int, trial func(t *testing.T, at int) (reached bool)) {
	var next, trials atomic.Int64
	var group sync.WaitGroup
	for worker := range workers {
		group.Go(func() {
			t.Run(strconv.Itoa(worker), func(t *testing.T) {
				for trial(t, int(next.Add(1)-1)) {
					trials.Add(1)
				}
			})
		})
	}
	group.Wait()
	t.Logf("%d steps", trials.Load())
	require.Greater(t, trials.Load(), int64(5))
}

// interrupt does something at one step. Steps that change nothing can be left out of the count,
// since dying before one of those is the same as dying before the next change.
type interrupt struct {
	at          int
	changesOnly bool
	act         func() tracer.Action
	hit         *tracer.Step
}

func (i *interrupt) decide(step tracer.Step) tracer.Action {
	switch {
	case i.hit != nil:
		return tracer.Release
	case i.changesOnly && !step.Changes:
	case i.at > 0:
		i.at--
	default:
		i.hit = &step
		return i.act()
	}
	return tracer.Proceed
}

var faults = map[string]func(at int) *interrupt{
	"fails": func(at int) *interrupt {
		return &interrupt{at: at, act: func() tracer.Action { return tracer.Action(unix.EIO) }}
	},
	"dies": func(at int) *interrupt {
		return &interrupt{at: at, changesOnly: true, act: func() tracer.Action { return tracer.Kill }}
	},
}
