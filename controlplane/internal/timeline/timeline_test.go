package timeline_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/e2e/rig"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/activity"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/layout"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/timeline"
)

// record is one recorder's whole life, to the end of its writing.
func record(t *testing.T, root layout.Root, work func(*activity.Recorder)) {
	r := activity.Open(root)
	work(r)
	mark := activity.Event{Agent: "mark", Kind: activity.MCP, What: fmt.Sprintf("%p %d", r, time.Now().UnixNano())}
	r.Record(mark)
	r.Close()
	rig.Until(t, "the recorder's end", func() bool {
		writers, _ := filepath.Glob(root.Path("activity/.writer-*"))
		marks, _ := os.ReadFile(root.Path("activity/mcp-denied.jsonl"))
		return strings.Contains(string(marks), mark.What) && writers == nil
	})
}

func whats(events []activity.Event) (words []string) {
	for _, e := range events {
		if e.Cause == activity.CauseGap {
			words = append(words, "GAP")
		} else {
			words = append(words, e.What)
		}
	}
	return words
}

func all(root layout.Root, filter timeline.Filter) []activity.Event {
	return slices.Collect(timeline.Open(root, filter).Next)
}

func TestTenMillionDenialsPushOutNeitherTheOrderNorTheKill(t *testing.T) {
	t.Parallel()
	root, trading := layout.Root(t.TempDir()), controlplane.SetOf(controlplane.Trading)
	var names []string
	for n := range 4000 {
		names = append(names, fmt.Sprintf("GET /v2/%0200d", n))
	}
	const rounds = 25
	for round := range rounds {
		record(t, root, func(r *activity.Recorder) {
			for n := range 10_000_000 / rounds {
				r.Record(activity.Event{Agent: "a", Kind: activity.API, What: names[n%len(names)], Cause: controlplane.CauseOff, Needs: trading})
			}
			for _, name := range names {
				r.Record(activity.Event{Agent: "a", Kind: activity.API, What: name, Allow: true})
			}
			if round == 0 {
				r.Record(activity.Event{Agent: "a", Kind: activity.API, What: "the order", Allow: true, Needs: trading})
				r.Record(activity.Event{Agent: "a", Kind: activity.Run, What: "the kill", Cause: controlplane.CauseEmergency})
			}
		})
	}
	files, err := os.ReadDir(root.Path(layout.Activity))
	require.NoError(t, err)
	require.Len(t, files, 7) // two for each flood
	for _, file := range files {
		info, err := file.Info()
		require.NoError(t, err)
		require.LessOrEqual(t, info.Size(), int64(4<<20))
		require.Equal(t, os.FileMode(0o600), info.Mode())
	}
	events := all(root, timeline.Filter{Agent: "a"})
	require.Subset(t, whats(events), []string{"the order", "the kill"})
	require.Len(t, slices.DeleteFunc(events, func(e activity.Event) bool { return e.What != activity.Dropped }), 2, "one gap for each flood")
}

// fill writes numbered events, of which about 5,000 fill a file.
func fill(t *testing.T, root layout.Root, from, count int) (numbers []string) {
	for chunk := from; chunk < from+count; chunk += 1000 {
		record(t, root, func(r *activity.Recorder) {
			for n := chunk; n < chunk+1000; n++ {
				numbers = append(numbers, strconv.Itoa(n))
				r.Record(activity.Event{Agent: "a", Kind: activity.File, What: strconv.Itoa(n), Line: strings.Repeat("<", 110)})
			}
		})
	}
	return numbers
}

func TestAFollowerSeesEachEventOnceOrElseAGap(t *testing.T) {
	t.Parallel()
	root, filter := layout.Root(t.TempDir()), timeline.Filter{Agent: "a"}
	fill(t, root, 0, 1000)
	follower := timeline.Open(root, filter)
	require.Equal(t, []string{"998", "999"}, whats(follower.Last(2)))
	require.Empty(t, slices.Collect(follower.Next))
	for _, step := range [][2]int{{1000, 1000}, {2000, 5000}} { // without a new file, and with one
		require.Equal(t, fill(t, root, step[0], step[1]), whats(slices.Collect(follower.Next)))
	}
	written, seen := fill(t, root, 7000, 20_000), whats(slices.Collect(follower.Next))
	gap := slices.Index(seen, "GAP")
	require.Positive(t, gap)
	require.Equal(t, slices.Concat(written[:gap], []string{"GAP"}, written[len(written)-len(seen)+gap+1:]), seen)

	require.Equal(t, seen[gap:], whats(all(root, filter)))
	for _, n := range []int{0, 1, 20, 6000, 99_999} {
		require.Equal(t, seen[max(gap, len(seen)-n):], append([]string{}, whats(timeline.Open(root, filter).Last(n))...))
	}
	require.NoError(t, follower.Err())
}

func TestManyWritersLoseNothingAndATornLineIsAGap(t *testing.T) {
	root := layout.Root(t.TempDir())
	rig.Write(t, root.Path("activity/tool-denied.jsonl"), `{"when":"2027-`)
	require.Empty(t, all(root, timeline.Filter{}), "it may still be being written")
	var writers sync.WaitGroup
	for range 20 {
		writers.Go(func() {
			record(t, root, func(r *activity.Recorder) {
				for n := range 1000 {
					r.Record(activity.Event{Agent: "a", Kind: activity.Tool, What: strconv.Itoa(n % 2)})
				}
			})
		})
	}
	writers.Wait()
	counts := map[string]int64{}
	folded := timeline.Fold(timeline.Open(root, timeline.Filter{Agent: "a"}).Next)
	for i, what := range whats(folded) {
		counts[what] = folded[i].Count
	}
	require.Equal(t, map[string]int64{"0": 10_000, "1": 10_000, "GAP": 1}, counts)
	info, err := os.Stat(root.Path(layout.Activity))
	require.NoError(t, err)
	require.Equal(t, os.FileMode(0o700), info.Mode().Perm())
}

func TestTheStoredFormatOpensAndEachFilterSelects(t *testing.T) {
	root := layout.Root(t.TempDir())
	rig.Run(t, "cp", "-rLT", "--no-preserve=mode", "testdata/format1", string(root)).OK() // Bazel has links there
	grant, stop := "save ON by alice: a | b", "emergency ON by bob: too fast"
	for filter, want := range map[timeline.Filter][]string{
		{}:               {grant, "started", "Write", "place_order", "GAP", stop, "killed"},
		{Denied: true}:   {"place_order", "GAP", "killed"},
		{Agent: "other"}: {"Write", "GAP"},
		{Since: time.Date(2027, 1, 2, 3, 0, 6, 0, time.UTC)}: {stop, "killed"},
	} {
		require.Equal(t, want, whats(all(root, filter)))
		require.Equal(t, all(root, filter), timeline.Open(root, filter).Last(99))
	}
	require.Equal(t, activity.Event{
		When: time.Date(2027, 1, 2, 3, 0, 4, 5e8, time.UTC), Agent: "hermes", Kind: activity.Tool, What: "place_order", Cause: controlplane.CauseOff,
		Count: 7, Needs: controlplane.SetOf(controlplane.Global, controlplane.Trading), Line: "a rule",
	}, all(root, timeline.Filter{Denied: true})[0])
}

func TestWithinOneSecondNoAgentSeemsToActAfterItsGateClosed(t *testing.T) {
	root, second := layout.Root(t.TempDir()), time.Date(2027, 1, 2, 3, 0, 0, 0, time.UTC)
	var log string
	for _, change := range []string{"save_execution | OFF | ON", "save_execution | ON | OFF", "emergency_stop | OFF | ON"} {
		log += "2027-01-02T03:00:00Z | a | " + change + " | b | unknown\n"
	}
	rig.Write(t, root.Path(layout.Log), log)
	save := controlplane.SetOf(controlplane.Save)
	record(t, root, func(r *activity.Recorder) {
		for i, e := range []activity.Event{
			{Needs: save, Cause: controlplane.CauseOff}, {Allow: true}, {Needs: save, Allow: true}, {Needs: save, Cause: controlplane.CauseParentOff},
			{Allow: true}, {Cause: controlplane.CauseEmergency}, {Allow: true},
		} {
			e.Kind, e.What, e.When = activity.Tool, strconv.Itoa(i), second.Add(time.Duration(i+1)*time.Millisecond)
			r.Record(e)
		}
	})
	for _, events := range [][]activity.Event{all(root, timeline.Filter{}), timeline.Open(root, timeline.Filter{}).Last(99)} {
		events = slices.DeleteFunc(events, func(e activity.Event) bool { return e.Agent == "mark" })
		require.Equal(t, []string{"0", "save ON by a: b", "1", "2", "save OFF by a: b", "3", "4", "emergency ON by a: b", "5", "6"}, whats(events))
	}
}

func TestACopyBesideTheAuditLogIsNoPartOfIt(t *testing.T) {
	root := layout.Root(t.TempDir())
	for _, name := range []string{layout.Log, layout.Log + ".1"} {
		rig.Write(t, root.Path(name), "2027-01-02T03:00:00Z | a | emergency_stop | OFF | ON | b | unknown\n")
	}
	require.Len(t, all(root, timeline.Filter{}), 1)
	require.Len(t, timeline.Open(root, timeline.Filter{}).Last(9), 1)
}
