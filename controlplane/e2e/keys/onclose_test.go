package keys

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/e2e/rig"
)

const owedText = "on_close of alpaca is owed"

// helper is the folder in /proc of one of the run's own helpers.
func (s *scene) helper(role string) string {
	for _, folder := range processes(func(line string) bool { return strings.HasSuffix(line, "control-sandbox "+role+" ") }) {
		if status, _ := os.ReadFile(folder + "/status"); strings.Contains(string(status), fmt.Sprintf("PPid:\t%d\n", s.run.Process.Process.Pid)) {
			return folder
		}
	}
	require.FailNow(s.T, "the run has no such helper")
	return ""
}

func (s *scene) signalHelper(role string, signal syscall.Signal) {
	pid, _ := strconv.Atoi(filepath.Base(s.helper(role)))
	require.NoError(s.T, syscall.Kill(pid, signal))
}

func (s *scene) exit() {
	s.run.Signal(syscall.SIGTERM) // which is passed on to the agent
	s.run.Wait().Exits(128 + int(syscall.SIGTERM))
}

func (s *scene) status(flags ...string) string {
	return s.Ctl(append([]string{"status"}, flags...)...).Out
}

func TestOnCloseFollowsEachClosingOnce(t *testing.T) {
	for name, closeIt := range map[string]func(*scene){
		"revoke":    (*scene).revoke,
		"expiry":    func(s *scene) { s.grant("--for", "1s") },
		"by hand":   func(s *scene) { s.Type("trading_execution", "OFF\n") },
		"mutations": func(s *scene) { s.Ctl("revoke", "mutations").OK() },
		"global":    func(s *scene) { s.Ctl("revoke", "global").OK() },
		"stop":      func(s *scene) { s.Ctl("stop").OK() },
	} {
		t.Run(name, func(t *testing.T) {
			s := prepare(t, cancelling).grant().start()
			s.grant("--for", "2h") // a renewal is no closing
			assert.Equal(t, "200 done", s.ask(order, "buy"))
			closeIt(s)
			s.await(cancel, 1)
			assert.NotContains(t, s.ask(order, "late"), "200 done")
			s.Ctl("stop").OK()
			s.run.Wait().Exits(77)
			assert.Equal(t, []string{order + " buy", cancel}, s.booked())
			assert.NotContains(t, s.status(), "on_close")
		})
	}
}

func TestOnlyARunThatHadTheGatesCancels(t *testing.T) {
	s := start(t, cancelling)
	s.Ctl("stop").OK()
	s.run.Wait().Exits(77)
	assert.Empty(t, s.booked())

	s.resume()
	s.start().grant()
	rig.Until(t, "the note", func() bool {
		return strings.Contains(rig.Run(t, "grep", "-r", "", s.Path("state/.owed")).Out, "trading")
	})
	s.Ctl("stop").OK()
	s.run.Wait().Exits(77)
	assert.Equal(t, []string{cancel}, s.booked(), "the agent need not have used the key")
}

func TestAClosingThatNobodySawStillCancelsBeforeTheNextOrder(t *testing.T) {
	s := start(t, cancelling).grant()
	require.Equal(t, "200 done", s.ask(order, "old"))
	arrived, release := s.hold(cancel)
	// A revoke and a grant leave only this count behind.
	rig.Run(t, "sed", "-i", "s/^trading_execution .*/trading_execution 99/", s.Path("state/.closings")).OK()
	next := s.connect().send(order + head + "Content-Length: 3\r\n\r\nnew")
	<-arrived
	assert.Equal(t, "200 done", s.ask("GET /v2/account", ""), "free requests do not wait")
	assert.Contains(t, s.status(), "on_close of alpaca is being sent")
	release()
	next.until(" 200 ")
	assert.Equal(t, []string{order + " old", "GET /v2/account", cancel, order + " new"}, s.booked())
}

func TestAnOrderInFlightAtAStopIsCancelledOrRecordedAsUnknown(t *testing.T) {
	for name, answers := range map[string]bool{"slow": true, "stuck": false} {
		t.Run(name, func(t *testing.T) {
			s := start(t, cancelling).grant()
			arrived, release := s.hold(order)
			s.shell("curl -s -d buy http://127.0.0.1:9001/v2/orders &")
			<-arrived
			began := time.Now()
			s.Ctl("stop").OK()
			assert.Empty(t, s.agents())
			if answers {
				time.Sleep(300 * time.Millisecond) // for a cancel that does not wait
				release()
			}
			inTime := answers && time.Since(began) < 3*time.Second
			s.run.Wait().Exits(77)
			unknown := strings.Contains(s.awaitRecord("on_close"), order+" (outcome unknown)")
			if inTime {
				assert.Equal(t, []string{order + " buy", cancel}, s.booked())
				assert.False(t, unknown)
			} else if !answers {
				assert.Equal(t, []string{cancel}, s.booked())
				assert.GreaterOrEqual(t, time.Since(began), 5*time.Second)
				assert.True(t, unknown)
			}
		})
	}
}

func TestOnCloseIsRetriedUntilEveryPartWorked(t *testing.T) {
	s := start(t, alpaca+`on_close = ["DELETE /v2/orders", "POST /v2/alarm?loud=1"]`).grant()
	var tries atomic.Int32
	s.handle(cancel, func(w http.ResponseWriter, r *http.Request) {
		switch tries.Add(1) {
		case 1:
			panic(http.ErrAbortHandler)
		case 2:
			w.WriteHeader(http.StatusTooManyRequests)
		case 3:
			w.WriteHeader(http.StatusMultiStatus)
			_, _ = io.WriteString(w, `[{"id":"1","status":200},{"id":"2","status":500}]`)
		default:
			s.take(w, r)
		}
	})
	require.Equal(t, "200 done", s.ask(order, "buy"))
	s.Ctl("stop").OK()
	s.run.Wait().Exits(77)
	assert.Equal(t, []string{order + " buy", "POST /v2/alarm?loud=1", cancel}, s.booked())
	assert.NotContains(t, s.status(), "on_close")
}

func TestAFailedOnCloseShowsUntilOneGoesThrough(t *testing.T) {
	s := prepareNow(t, cancelling).start().grant()
	s.handle(cancel, func(w http.ResponseWriter, _ *http.Request) { http.Error(w, secret, http.StatusInternalServerError) })
	require.Equal(t, "200 done", s.ask(order, "buy"))
	s.revoke()
	nearlyOver := time.After(25 * time.Second) // it is tried for 30, while the other tests run
	t.Parallel()
	<-nearlyOver
	assert.NotContains(t, s.awaitRecord("on_close "+cancel+": the API answered 500"), secret)
	rig.Until(t, "the failure in status", func() bool { return strings.Contains(s.status(), "on_close of alpaca failed") })
	assert.Contains(t, s.status("--prometheus"), `control_plane_on_close_failed{agent="trader",kind="api",name="alpaca"} 1`)
	s.exit()
	s.handle(cancel, nil)
	s.start().exit()
	assert.Equal(t, []string{order + " buy", cancel}, s.booked())
	assert.NotContains(t, s.status()+s.status("--prometheus"), "alpaca")
}

func TestOnCloseIsOwedIfNoRunWasThere(t *testing.T) {
	for name, endIt := range map[string]func(*scene){
		"the agent exits": (*scene).exit,
		"run is killed":   func(s *scene) { s.run.Signal(syscall.SIGKILL) },
		"helper killed":   func(s *scene) { s.signalHelper("network", syscall.SIGKILL) },
		"helper frozen":   func(s *scene) { s.signalHelper("network", syscall.SIGSTOP) },
	} {
		t.Run(name, func(t *testing.T) {
			s := start(t, cancelling).grant()
			require.Equal(t, "200 done", s.ask(order, "buy"))
			helper := s.helper("network")
			endIt(s)
			s.run.Wait()
			rig.Until(t, "the end of all its processes", func() bool {
				line, _ := os.ReadFile(helper + "/cmdline")
				return len(s.agents())+len(line) == 0
			})
			assert.NotContains(t, s.ask(order, "late"), "200 done", "access outlived the run")
			assert.NotContains(t, s.status(), "on_close", "the gates are still open")

			s.Ctl("revoke", "trading").OK(owedText)
			assert.Contains(t, s.status("--json"), `"on_close":[{"profile":"trader","kind":"api","name":"alpaca","running":false,"sending":false`)
			s.Ctl("stop").OK(owedText, "run --profile trader")
			assert.Contains(t, s.status(), owedText)
			assert.Contains(t, s.status("--prometheus"), `control_plane_on_close_owed{agent="trader",kind="api",name="alpaca"} 1`)
			waiting := rig.Start(t, s.runCommand("--wait", "--", "echo", "began")...)
			s.await(cancel, 1)
			rig.Until(t, "the debt's end", func() bool { return !strings.Contains(s.status(), "on_close") })
			assert.True(t, waiting.Running())
			assert.Equal(t, []string{order + " buy", cancel}, s.booked())
		})
	}
}

func TestARestartCancelsOnlyIfTheGatesClosedMeanwhile(t *testing.T) {
	s := start(t, cancelling).grant()
	trade := func(what string) {
		require.Equal(t, "200 done", s.ask(order, what))
		s.exit()
	}
	trade("1")
	s.start()
	trade("2")
	s.revoke()
	s.grant().start()
	trade("3")
	assert.Equal(t, []string{order + " 1", order + " 2", cancel, order + " 3"}, s.booked())

	rig.Run(t, "sh", "-c", `sed -i -E 's/"boot_id":"[^"]+"/"boot_id":"`+rig.OtherBoot+`"/' "$0"/*`, s.Path("state/.owed")).OK()
	assert.Contains(t, s.status(), owedText, "after a reboot")
	s.Ctl("stop").OK()
	rig.Run(t, s.runCommand("--", "true")...).Exits(77)
	assert.Equal(t, 2, s.count(cancel), "a run that is refused still sends it")
}

func TestASecondRunLeavesNoDebtThatTheFirstPays(t *testing.T) {
	s := prepare(t, cancelling).grant().start()
	require.Equal(t, "200 done", s.ask(order, "1"))
	rig.Run(t, s.runCommand("--", "true")...).OK() // as when the operator installs something
	s.revoke()
	require.Equal(t, "200 done", s.grant().ask(order, "2"))
	assert.NotContains(t, s.status(), "on_close")
	s.exit()
	s.start().exit()
	assert.Equal(t, []string{order + " 1", cancel, order + " 2"}, s.booked())
	s.Ctl("stop").OK(owedText) // the last run to leave keeps its note
}

func TestAnOrderThatAGatewayGaveUpOnIsRecordedAsUnknown(t *testing.T) {
	s := start(t, alpaca).grant()
	s.handle("POST /v2/refused", func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusUnprocessableEntity) })
	s.handle(order, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusGatewayTimeout) })
	assert.Equal(t, "422 504 ", s.ask("POST /v2/refused", "buy")+s.ask(order, "buy"))
	s.exit()
	record := s.awaitRecord(order)
	assert.Contains(t, record, order+" (outcome unknown)")
	assert.NotContains(t, record, "refused (outcome unknown)")
}

func TestNoOrderGoesOutUnlessTheDebtIsOnDisk(t *testing.T) {
	s := start(t, cancelling)
	pid, _ := strconv.Atoi(filepath.Base(s.helper("network")))
	limitFiles := func(size string) { // as the helper's own user, which needs no capability
		uid := regexp.MustCompile(`Uid:\t(\d+)`).FindStringSubmatch(rig.Read(t, s.helper("network")+"/status"))[1]
		rig.Run(t, rig.As(t, uid, "prlimit", "--pid", strconv.Itoa(pid), "--fsize="+size+":")...).OK()
	}
	limitFiles("0")
	assert.Regexp(t, "^403 .*cannot note", s.grant().ask(order, "lost"))
	limitFiles("unlimited")
	assert.Equal(t, "200 done", s.ask(order, "buy"))
	assert.Equal(t, []string{order + " buy"}, s.booked())
}
