package soak

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// leeway is what may come and go without a leak: open connections, and the threads and heap that Go keeps for reuse.
var leeway = map[string]int{"descriptors": 16, "threads": 8, "mounts": 0, "KiB": 6 << 10}

type gauge struct{ process, unit string }

var threadsAndMemory = regexp.MustCompile(`(?s)RssAnon:\s*(\d+).*Threads:\s*(\d+)`)

// measure samples a process and all below it, apart from the agent.
func (s *soak) measure(pid string) {
	read := func(name string) string {
		content, _ := os.ReadFile(filepath.Join("/proc", pid, name))
		return string(content)
	}
	words, status := strings.Split(read("cmdline"), "\x00"), threadsAndMemory.FindStringSubmatch(read("status"))
	if status == nil || filepath.Base(words[0]) == "agent" {
		return
	}
	descriptors, _ := os.ReadDir("/proc/" + pid + "/fd")
	memory, _ := strconv.Atoi(status[1])
	threads, _ := strconv.Atoi(status[2])
	for unit, value := range map[string]int{"descriptors": len(descriptors), "threads": threads, "mounts": strings.Count(read("mountinfo"), "\n"), "KiB": memory} {
		g := gauge{fmt.Sprint(pid, " ", filepath.Base(words[0]), " ", words[1]), unit}
		s.samples[g] = append(s.samples[g], value)
	}
	if words[1] == "servers" || words[1] == "on-close" { // their children come and go
		return
	}
	lists, _ := filepath.Glob("/proc/" + pid + "/task/*/children")
	for _, list := range lists {
		children, _ := os.ReadFile(list)
		for child := range strings.FieldsSeq(string(children)) {
			s.measure(child)
		}
	}
}

// requireFlat compares the medians of the first and the last tenth.
func (s *soak) requireFlat() {
	require.Len(s.t, s.samples, 6*len(leeway), "run, the supervisor and four helpers")
	median := func(values []int) int { return slices.Sorted(slices.Values(values))[len(values)/2] }
	for _, g := range slices.SortedFunc(maps.Keys(s.samples), func(a, b gauge) int { return strings.Compare(a.process+a.unit, b.process+b.unit) }) {
		var tenths []int
		for n, values := 0, s.samples[g]; n < 10; n++ {
			from := n * len(values) / 10
			tenths = append(tenths, median(values[from:max(from+1, (n+1)*len(values)/10)]))
		}
		s.t.Log(g.process, g.unit, tenths)
		assert.LessOrEqual(s.t, tenths[9], tenths[0]+leeway[g.unit], "%s leaks %s", g.process, g.unit)
	}
}
