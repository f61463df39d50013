package proof_test

import (
	"encoding/json"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/e2e/rig"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/e2e/tracer"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/gateclient"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/journal"
)

// disk follows what a power cut could leave. A name keeps any file that it has had since its
// folder was last synced. A file keeps its content as last synced, or any that it has had since.
type disk struct {
	h        rig.Host
	names    map[string][]uint64 // 0 is no file
	contents map[uint64][]string
}

const logName, headName = "audit/control_audit.log", "audit/control_audit.head"

func newDisk(h rig.Host) *disk {
	d := &disk{h, map[string][]uint64{logName: nil, headName: nil}, map[uint64][]string{0: {""}}}
	for g := range controlplane.All.Gates {
		d.names["state/"+g.File()] = nil
	}
	for name := range d.names {
		d.synced(h.Path(name))
	}
	d.observe()
	return d
}

// look relies on tmpfs never giving an inode number twice.
func (d *disk) look(path string) (inode uint64, content string) {
	var stat unix.Stat_t
	if unix.Lstat(path, &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFREG {
		return 0, ""
	}
	return stat.Ino, rig.Read(d.h.T, path)
}

func include[T comparable](options []T, option T) []T {
	if slices.Contains(options, option) {
		return options
	}
	return append(options, option)
}

func (d *disk) observe() {
	for name := range d.names {
		inode, content := d.look(d.h.Path(name))
		if d.contents[inode] == nil {
			d.contents[inode] = []string{""}
		}
		d.names[name], d.contents[inode] = include(d.names[name], inode), include(d.contents[inode], content)
	}
}

func (d *disk) synced(path string) {
	inode, content := d.look(path)
	d.contents[inode] = []string{content}
	for name := range d.names {
		if filepath.Dir(d.h.Path(name)) == path {
			inode, _ := d.look(d.h.Path(name))
			d.names[name] = []uint64{inode}
		}
	}
}

func (d *disk) options(name string) (contents []string) {
	for _, inode := range d.names[name] {
		for _, content := range d.contents[inode] {
			contents = include(contents, content)
		}
	}
	return contents
}

// eachState passes on every state that could be left. It keeps this boot's id, which is harsher
// than a real power cut, after which no grant is valid anyway.
func (d *disk) eachState(state controlplane.State, g controlplane.Gate, take func(*controlplane.State)) {
	if g > controlplane.EmergencyStop {
		take(&state)
		return
	}
	for _, content := range d.options("state/" + g.File()) {
		state.Files[g] = controlplane.Parse(g, []byte(content))
		d.eachState(state, g+1, take)
	}
}

func TestAPowerCutAtAnyStepKeepsThePromises(t *testing.T) {
	for _, scene := range []scene{grantScene, extendScene, resumeScene, stopScene, revokeScene} {
		t.Run(scene.name, func(t *testing.T) {
			s := scene.prepare(t)
			h := s.fresh(t)
			d, outcomes := newDisk(h), map[[controlplane.EmergencyStop + 1]controlplane.File]bool{}
			cut := func(about string) {
				d.observe()
				for _, log := range d.options(logName) {
					d.eachState(*s.before, controlplane.Global, func(state *controlplane.State) {
						require.NoError(t, s.violation(state, log), about)
						outcomes[state.Files] = true
					})
					for _, content := range d.options(headName) {
						var head struct{ Bytes int }
						require.NoError(t, json.Unmarshal([]byte(content), &head), "the head is lost at %s", about)
						require.LessOrEqual(t, head.Bytes, len(log), "the head covers lost lines at %s", about)
					}
				}
			}
			s.trace(h, func(step tracer.Step) tracer.Action {
				if step.Changes {
					cut(step.String())
				}
				if step.Op == "sync" {
					d.synced(step.Path)
				}
				return tracer.Proceed
			}).OK()
			cut("the end")
			require.Greater(t, len(outcomes), 1)
			d.eachState(*s.before, controlplane.Global, func(state *controlplane.State) {
				require.True(t, s.isDone(state), "a power cut can undo the command after it has returned")
				for g := range s.closes.Gates {
					require.Equal(t, journal.Closed(g).Raw, state.Files[g].Raw)
				}
			})
			require.Equal(t, []string{rig.Read(t, h.LogPath())}, d.options(logName))
		})
	}
}

func TestANoteIsSyncedIfTheLogWillNotTakeItsClosing(t *testing.T) {
	s := stopScene.prepare(t)
	h, synced := s.fresh(t), ""
	s.trace(h, func(step tracer.Step) tracer.Action {
		if step.Op == "write" && step.Path == h.LogPath() {
			return tracer.Action(unix.ENOSPC)
		} else if step.Op == "sync" {
			synced += step.Path + "\n"
		}
		return tracer.Proceed
	}).Exits(3)
	for _, part := range []string{"", "/by", "/state", "/state/trading_execution"} {
		require.Regexp(t, `/\.closed-[^/]+`+part+"\n", synced)
	}
}

func TestTheRecordOfATradeIsSyncedWhileTheServerRuns(t *testing.T) {
	h := scene{}.prepare(t).template
	var ended atomic.Bool
	var asker sync.WaitGroup
	asker.Go(func() {
		for client := (&gateclient.Client{Socket: h.Socket()}); !ended.Load(); time.Sleep(10 * time.Millisecond) {
			client.Tool("Bash") // which needs trading
			client.Close()
		}
	})
	writes, synced := 0, false
	isShare := func(path string) bool { return path == h.Path("activity/tool-trading.jsonl") }
	tracer.Run(t, h.Command("control-gate", "serve", "--socket", h.Socket()), isShare, func(step tracer.Step) tracer.Action {
		if step.Op == "write" {
			writes++
		}
		if synced = step.Op == "sync"; synced || writes > 1 {
			return tracer.Kill
		}
		return tracer.Proceed
	})
	ended.Store(true)
	asker.Wait()
	require.True(t, synced)
	require.Contains(t, rig.Read(t, h.Path("activity/tool-trading.jsonl")), "Bash")
}
