package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"time"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/e2e/rig"
)

// bench is an install and an OPA with the same state, each with its server.
type bench struct {
	folder, root, socket string
	gate, opa            *exec.Cmd
	started              []*exec.Cmd
}

func (b *bench) path(name string) string { return filepath.Join(b.folder, name) }

func (b *bench) command(program, root string, args ...string) []string {
	return append([]string{filepath.Join(root, "bin", program), "--root", root}, args...)
}

func setUp(tarball string) *bench {
	b := &bench{folder: must(os.MkdirTemp("/tmp", "bench"))}
	check(os.Chmod(b.folder, 0o755))
	run("tar", "-xzf", tarball, "-C", b.folder)
	b.root, b.socket = b.install("root"), b.path("gate.sock")
	b.gate = b.start(b.command("control-gate", b.root, "serve", "--socket", b.socket)...)
	b.startOPA()
	return b
}

func (b *bench) install(name string) (root string) {
	root = b.path(name)
	run(b.path("control-plane/deploy_control_plane.sh"), "--root", root)
	b.grant(root)
	return root
}

func (b *bench) grant(root string) {
	run(b.command("controlctl", root, "resume", "--why", "benchmark")...)
	run(b.command("controlctl", root, "grant", "global", "mutations", "save", "--why", "benchmark")...)
}

func (b *bench) tearDown() {
	for _, command := range b.started {
		_ = command.Process.Kill()
		_ = command.Wait()
	}
	check(rig.RemoveAll(b.folder))
}

func (b *bench) start(argv ...string) *exec.Cmd {
	command := exec.Command(argv[0], argv[1:]...)
	check(command.Start())
	b.started = append(b.started, command)
	return command
}

func run(argv ...string) {
	if output, err := exec.Command(argv[0], argv[1:]...).CombinedOutput(); err != nil {
		panic(fmt.Sprintf("%s: %v\n%s", argv, err, output))
	}
}

func (b *bench) write(name, content string) string {
	check(os.WriteFile(b.path(name), []byte(content), 0o600))
	return b.path(name)
}

func waitUntil(what string, met func() bool) {
	for deadline := time.Now().Add(20 * time.Second); !met(); time.Sleep(time.Millisecond) {
		expect(time.Now().Before(deadline), what)
	}
}

// peakMB is the most memory that a running process has had.
func peakMB(command *exec.Cmd) float64 {
	status := must(os.ReadFile(fmt.Sprintf("/proc/%d/status", command.Process.Pid)))
	return must(strconv.ParseFloat(string(regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status)[1]), 64)) / 1024
}
