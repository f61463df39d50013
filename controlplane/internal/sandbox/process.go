package sandbox

import (
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// CloseInherited keeps the files that root's shell left open from every child.
func CloseInherited() error {
	if unix.CloseRange(3, math.MaxUint32, unix.CLOSE_RANGE_CLOEXEC) == nil {
		return nil
	}
	open, err := os.ReadDir("/proc/self/fd") // Linux before 5.11, or a filter that forbids the call
	if err != nil {
		return fmt.Errorf("cannot keep open files from the command, with neither close_range nor /proc: %w", err)
	}
	for _, file := range open {
		if fd, _ := strconv.Atoi(file.Name()); fd > 2 {
			unix.CloseOnExec(fd)
		}
	}
	return nil
}

// NameThreads replaces the name that ps and top show, which is that of the path that we were started from.
func NameThreads(name string) {
	_ = os.WriteFile("/proc/self/comm", []byte(name), 0)
	// Going through /proc would miss a thread that the runtime is just starting.
	text, _ := unix.BytePtrFromString(name)
	_, _, _ = syscall.AllThreadsSyscall(unix.SYS_PRCTL, unix.PR_SET_NAME, uintptr(unsafe.Pointer(text)), 0)
}

// scatterPIDs keeps the command from getting the same pid in each run: it would take its old pid
// file for that of a copy that still runs.
func scatterPIDs() {
	const lowest = 300 // the kernel goes on from here when it runs out
	highest := min(readNumber("/proc/sys/kernel/pid_max"), 1<<22)
	if os.WriteFile("/proc/sys/kernel/ns_last_pid", strconv.AppendInt(nil, lowest+rand.Int64N(max(1, highest/2)), 10), 0) == nil {
		return
	}
	for range 32 + rand.N(256) { // a container may not, and uses some up
		_, _ = syscall.ForkExec("/", nil, nil) // not threads, which would be our spare ones
	}
}

// oomOffer makes the kernel, when memory runs out, kill the command's processes before ours. The
// score is the whole process's, so it is raised only for the fork.
func oomOffer() (offer, withdraw func()) {
	const path = "/proc/self/oom_score_adj"
	usual := readNumber(path)
	file, _ := os.OpenFile(path, os.O_WRONLY, 0)
	set := func(score int64) { _, _ = file.WriteString(strconv.FormatInt(score, 10)) }
	return func() { set(min(usual+500, 1000)) }, func() {
		set(usual)
		_ = file.Close()
	}
}

// readNumber takes all that is no number for no limit.
func readNumber(path string) int64 {
	content, _ := os.ReadFile(path)
	number, err := strconv.ParseInt(strings.TrimSpace(string(content)), 10, 64)
	if err != nil {
		return math.MaxInt64
	}
	return number
}
