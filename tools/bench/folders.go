package main

import (
	"bufio"
	"flag"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/e2e/rig"
)

var folderRounds = flag.Int("folder-rounds", 1, "how often each workload runs in guarded folders, and a fifth of how often in scratch; a round takes about 90 s")

// workloads run in this order, each on what the earlier ones left. Before one that is marked cold,
// the second passes for which FUSE believes names and sizes.
var workloads = []struct {
	name, script string
	cold         bool
	megabytes    int // of memory that it fills
}{
	{"git clone, 3,346 files", "git clone -q file://$FROM/tree clone", false, 100},
	{"Unpack 5,000 files", "tar xf $FROM/tree.tar", false, 100},
	{"Write 500 MB", "dd if=/dev/zero of=large bs=1M count=500 status=none", false, 600},
	{"Read it", "dd if=large bs=1M status=none", false, 600},
	{"Read it again", "dd if=large bs=1M status=none", false, 1},
	{"", "rm large; git -C clone status", true, 1}, // git looks twice at files as young as its index
	{"git status", "git -C clone status", true, 1},
	{"git commit, 100 files", "for f in clone/0/[0-4]/*; do echo more >> $f; done; git -C clone -c user.name=A -c user.email=a@example.com commit -qam more", false, 1},
	{"du of 5,000 files", "du -s tree", false, 1},
	{"grep in them", "grep -rl needle tree || test $? = 1", false, 1},
	{"Remove them", "rm -r tree", false, 1},
	{"10,000 writes of 4 KB", "dd if=/dev/zero of=small bs=4k count=10000 status=none", false, 100},
	{"1,000 SQLite commits", "sqlite3 db < $FROM/commits.sql", false, 1},
	{"", "rm -rf clone small db", false, 1},
}

// shell takes one script after another as the agent's user, so that no start is timed.
type shell struct {
	io.WriteCloser
	answers *bufio.Reader
	command *exec.Cmd
}

func (b *bench) shell(folder string, argv ...string) shell {
	command := exec.Command(argv[0], append(argv[1:], "env", "-i", "-C", folder, "PATH=/usr/bin:/bin", "HOME=/nonexistent", "FROM="+b.path("from"), "bash", "-e")...)
	command.Stderr = os.Stderr
	s := shell{must(command.StdinPipe()), bufio.NewReader(must(command.StdoutPipe())), command}
	check(command.Start())
	b.started = append(b.started, command)
	s.time("true")
	return s
}

func (s shell) time(script string) time.Duration {
	return repeated(1, func() {
		must(fmt.Fprintf(s, "{ %s; } > /dev/null; echo\n", script))
		_, err := s.answers.ReadByte()
		expect(err == nil, script)
	})()[0]
}

func (s shell) end() {
	check(s.Close())
	check(s.command.Wait())
}

// place is a folder of the benchmark's, and the start of the command line that works in it.
type place struct {
	name    string
	wrapper []string
}

// folders times guarded folders beside bindfs, which checks nothing, and scratch beside no wall at all.
func (b *bench) folders() {
	root := b.install("folders")
	run(b.command("controlctl", root, "grant", "delete", "--why", "benchmark")...)
	b.makeSources()
	for _, name := range []string{"guarded", "bound", "bindfs", "scratch", "native", "seccomp"} {
		run("install", "-d", "-o", rig.Agent, "-g", rig.Agent, b.path(name))
	}
	b.write("folders/etc/agents/bench.toml", fmt.Sprintf("user = %q\nworkdir = \"/\"\n[files]\nguarded = [%q]\nscratch = [%q, %q]\n",
		rig.Agent, b.path("guarded"), b.path("scratch"), b.path("from")))
	run("bindfs", "--multithreaded", b.path("bound"), b.path("bindfs"))
	defer func() { check(syscall.Unmount(b.path("bindfs"), syscall.MNT_DETACH)) }()
	confined := b.command("control-gate", root, "run", "--profile", "bench", "--")
	plain := []string{"setpriv", "--reuid", rig.Agent, "--regid", rig.Agent, "--clear-groups"}
	filtered := append([]string{must(os.Executable()), filterCommand}, plain...)
	b.compareFolders(*folderRounds, printFaster, place{"guarded", confined}, place{"bindfs", plain})
	b.compareFolders(5**folderRounds, printWithin, place{"scratch", confined}, place{"native", plain}, place{"seccomp", filtered})
}

// compareFolders reports each workload beside the second place, and the mean beside every other.
func (b *bench) compareFolders(rounds int, report func(ours, other *side), places ...place) {
	var shells []shell
	for _, p := range places {
		shells = append(shells, b.shell(b.path(p.name), p.wrapper...))
		defer shells[len(shells)-1].end()
	}
	sides := make([][3]side, len(workloads))
	for range rounds {
		syscall.Sync() // or this round would pay for writing out the last one's files
		for w, workload := range workloads {
			if workload.cold {
				time.Sleep(600 * time.Millisecond)
			}
			for _, n := range rand.Perm(len(shells)) {
				b.warmMemory(workload.megabytes)
				s := &sides[w][n]
				s.name, s.times = workload.name+", "+places[n].name, append(s.times, shells[n].time(workload.script))
				slices.Sort(s.times)
			}
		}
	}
	for n := 1; n < len(places); n++ {
		var logs, count float64
		for w := range sides {
			if ours, other := &sides[w][0], &sides[w][n]; workloads[w].name != "" {
				if other.name = places[n].name; n == 1 {
					report(ours, other)
				}
				logs, count = logs+math.Log(ratio(ours, other)), count+1
			}
		}
		mean := math.Exp(logs / count)
		fmt.Printf("| Geometric mean, %s | | | | %s | | | | %.3fx the time, %.2fx as fast |\n", places[0].name, places[n].name, mean, 1/mean)
	}
}

// warmMemory uses and frees pages, small and large. A virtual machine hands free memory back to its
// host, and whichever side needed it next would pay ten times the price of filling it.
func (b *bench) warmMemory(megabytes int) {
	run("dd", "if=/dev/zero", "of="+b.path("warm"), "bs=1M", fmt.Sprint("count=", megabytes))
	check(syscall.Munmap(must(syscall.Mmap(-1, 0, megabytes<<20, syscall.PROT_WRITE, syscall.MAP_PRIVATE|syscall.MAP_ANONYMOUS|syscall.MAP_POPULATE))))
	check(os.Remove(b.path("warm")))
}

// makeSources makes 5,000 files of up to 8 KB, an archive of them, and a repository of the first 3,346.
func (b *bench) makeSources() {
	random := rand.NewChaCha8([32]byte{})
	for n := range 5000 {
		folder, content := fmt.Sprint("from/tree/", n/500, "/", n/20), make([]byte, random.Uint64()%4000)
		must(random.Read(content))
		check(os.MkdirAll(b.path(folder), 0o755))
		b.write(fmt.Sprint(folder, "/", n, ".txt"), fmt.Sprintf("%x\n", content))
	}
	b.write("from/commits.sql", "create table t(a);\n"+strings.Repeat("insert into t values (1);\n", 1000))
	run("sh", "-ec", `cd "$0"; tar cf tree.tar tree; cd tree; git init -q; git ls-files -o | head -3346 | git update-index --add --stdin
		git -c user.name=A -c user.email=a@example.com commit -qm all; git gc -q; chown -R `+rig.Agent+` ..`, b.path("from"))
}
