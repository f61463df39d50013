package main

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

const header = `| Interface | Median | 99th | Memory | Beside | Median | 99th | Memory | Ratio |
|---|--:|--:|--:|---|--:|--:|--:|---|
`

// side is one of the things that are compared.
type side struct {
	name     string
	sample   func() []time.Duration
	memoryMB func() float64 // optional
	times    []time.Duration
}

// interleave lets the sides take turns, so that the machine's moods hit them all alike.
func interleave(rounds int, sides ...*side) {
	for round := range rounds + 1 {
		for _, n := range rand.Perm(len(sides)) {
			if times := sides[n].sample(); round > 0 { // the first round warms up
				sides[n].times = append(sides[n].times, times...)
			}
		}
	}
	for _, s := range sides {
		slices.Sort(s.times)
	}
}

func (s *side) percentile(p int) time.Duration { return s.times[len(s.times)*p/100] }

func (s *side) cells() string {
	memory := ""
	if s.memoryMB != nil {
		memory = fmt.Sprintf("%.1f MB", s.memoryMB())
	}
	return fmt.Sprintf("%s | %s | %s | %s", s.name, spell(s.percentile(50)), spell(s.percentile(99)), memory)
}

func spell(d time.Duration) string {
	switch {
	case d < time.Millisecond:
		return fmt.Sprintf("%.1f µs", d.Seconds()*1e6)
	case d < time.Second:
		return fmt.Sprintf("%.2f ms", d.Seconds()*1e3)
	}
	return fmt.Sprintf("%.2f s", d.Seconds())
}

func ratio(a, b *side) float64 { return float64(a.percentile(50)) / float64(b.percentile(50)) }

func printFaster(ours, peer *side) {
	fmt.Printf("| %s | %s | %.2fx as fast |\n", ours.cells(), peer.cells(), ratio(peer, ours))
}

func printWithin(ours, floor *side) {
	fmt.Printf("| %s | %s | %.2fx the time |\n", ours.cells(), floor.cells(), ratio(ours, floor))
}

// repeated times count calls, each on its own.
func repeated(count int, call func()) func() []time.Duration {
	return func() []time.Duration {
		times := make([]time.Duration, count)
		for n := range times {
			began := time.Now()
			call()
			times[n] = time.Since(began)
		}
		return times
	}
}

// process is a whole run of a program that must exit with this code.
func process(name string, code int, stdin string, argv ...string) *side {
	path := must(exec.LookPath(argv[0]))
	nowhere := must(os.OpenFile(os.DevNull, os.O_WRONLY, 0))
	open := func() *os.File { return must(os.Open(cmp.Or(stdin, os.DevNull))) }
	s := &side{name: name}
	s.sample = func() []time.Duration {
		input := open()
		defer func() { check(input.Close()) }()
		return repeated(1, func() {
			var status syscall.WaitStatus
			pid := must(syscall.ForkExec(path, argv, &syscall.ProcAttr{Env: os.Environ(), Files: []uintptr{input.Fd(), nowhere.Fd(), nowhere.Fd()}}))
			must(syscall.Wait4(pid, &status, 0, nil))
			expect(status.ExitStatus() == code, name)
		})()
	}
	// A child of this process would inherit its peak, so a small program has to start it.
	s.memoryMB = func() float64 {
		command := exec.Command("time", append([]string{"--format=\n%M"}, argv...)...)
		command.Stdin = open()
		output, _ := command.CombinedOutput()
		words := strings.Fields(string(output))
		return must(strconv.ParseFloat(words[len(words)-1], 64)) / 1024
	}
	return s
}

// after runs an untimed step before each sample.
func (s *side) after(step func()) *side {
	sample := s.sample
	s.sample = func() []time.Duration {
		step()
		return sample()
	}
	return s
}
