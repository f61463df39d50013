package main

import (
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"time"
)

const (
	peerName = "sandbox-runtime"
	peerPath = "/usr/local/lib/control-plane-tests/sandbox-runtime/node_modules/.bin/srt" // by .ci/programs/sandbox-runtime
)

// sandboxes are the starts of two command lines that confine a command to one host: ours and the peer's.
func (b *bench) sandboxes(files string) (ours, peer []string) {
	b.write("root/etc/agents/hosts.toml", "user = 'nobody'\nworkdir = '/'\n[[host]]\nnames = ['bench.test']\nports = [80]\nneeds = ['save']\n[files]\n"+files)
	settings := b.write("srt.json", `{"network": {"allowedDomains": ["bench.test"], "deniedDomains": []},
		"filesystem": {"denyRead": [], "allowWrite": [], "denyWrite": []}}`)
	return b.command("control-gate", b.root, "run", "--profile", "hosts", "--"),
		[]string{"env", "-i", "-C", b.folder, "PATH=" + os.Getenv("PATH"), "HOME=" + b.folder, peerPath, "--settings", settings, "--"}
}

// confinedStarts times `true` under a profile, and weighs all that stays running beside an idle agent.
func (b *bench) confinedStarts() {
	run("install", "-d", "-o", "nobody", b.path("guarded"))
	for _, profile := range [][2]string{{"a host", ""}, {"a host and a guarded folder", fmt.Sprintf("guarded = [%q]", b.path("guarded"))}} {
		confined, peer := b.sandboxes(profile[1])
		ours := process("`true` under a profile with "+profile[0], 0, "", append(confined, "true")...)
		theirs := process(peerName, 0, "", append(peer, "true")...)
		interleave(30, ours, theirs)
		ourPID, endOurs := b.sleeper(confined)
		theirPID, endTheirs := b.sleeper(peer)
		ours.memoryMB, theirs.memoryMB = func() float64 { return sharedMB(ourPID) }, func() float64 { return sharedMB(theirPID) }
		printFaster(ours, theirs)
		endTheirs()
		printIdle("that profile", ourPID)
		endOurs()
	}
	b.startsBesideLargeFolders()
}

// startsBesideLargeFolders times the search for hard links, beside a find that looks at the same files.
func (b *bench) startsBesideLargeFolders() {
	for _, large := range []string{"scratch", "guarded"} {
		for n := range 100_000 {
			folder := b.path(fmt.Sprint(large, "/", n/100))
			check(os.MkdirAll(folder, 0o755))
			check(os.WriteFile(fmt.Sprint(folder, "/", n), nil, 0o644))
		}
		confined, peer := b.sandboxes(fmt.Sprintf("scratch = [%q]\nguarded = [%q]", b.path("scratch"), b.path("guarded")))
		ours := process("`true` with 100,000 more files in "+large, 0, "", append(confined, "true")...)
		theirs := process(peerName, 0, "", append(peer, "true")...)
		floor := process("`find -links +1` in scratch", 0, "", "find", b.path("scratch"), "-type", "f", "-links", "+1")
		ours.memoryMB, theirs.memoryMB, floor.memoryMB = nil, nil, nil
		interleave(10, ours, theirs, floor)
		printFaster(ours, theirs)
		printWithin(ours, floor)
	}
}

func printIdle(under, pid string) {
	const pause = 10 * time.Second
	before := cpuTime(pid)
	time.Sleep(pause)
	fmt.Printf("| Idle under %s | %.3f%% of a core | | | | | | | |\n", under, 100*float64(cpuTime(pid)-before)/float64(pause))
}

func (b *bench) sleeper(wrapper []string) (pid string, end func()) {
	command := b.start(append(wrapper, "sleep", "600")...)
	time.Sleep(2 * time.Second)
	return strconv.Itoa(command.Process.Pid), func() {
		check(command.Process.Signal(syscall.SIGTERM))
		_ = command.Wait()
	}
}

// sharedMB adds up the proportional set sizes of a process and all below it, since both sides are several processes.
func sharedMB(pid string) float64 {
	size := regexp.MustCompile(`Pss:\s*(\d+)`).FindSubmatch(must(os.ReadFile("/proc/" + pid + "/smaps_rollup")))[1]
	total := must(strconv.ParseFloat(string(size), 64)) / 1024
	children, _ := exec.Command("pgrep", "-P", pid).Output()
	for child := range strings.FieldsSeq(string(children)) {
		total += sharedMB(child)
	}
	return total
}
