package main

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/e2e/rig"
)

// withRecords is an install whose log has so many more records, sealed.
func (b *bench) withRecords(count int) (root string) {
	root = b.install(fmt.Sprint("log", count))
	log := must(os.OpenFile(root+"/audit/control_audit.log", os.O_WRONLY|os.O_APPEND, 0))
	lines, boot := bufio.NewWriter(log), controlplane.Reader{}.State().BootID
	for n := range count {
		must(fmt.Fprintf(lines, "2026-01-02T03:04:05Z | operator%d | trading_execution | ON | OFF | the end of trading day %d | %s\n", n%7, n, boot))
	}
	check(errors.Join(lines.Flush(), log.Close()))
	run(b.command("controlctl", root, "stop")...)
	b.grant(root)
	return root
}

func (b *bench) logs(huge bool) {
	small, large := b.withRecords(20), b.withRecords(1_000_000)
	ctl := func(name, root, arguments string) *side {
		return process(name, 0, "", b.command("controlctl", root, strings.Fields(arguments)...)...)
	}
	for _, c := range []struct{ name, arguments string }{
		{"status", "status"}, {"audit show -n 20", "audit show -n 20"}, {"grant", "grant save --why benchmark"}, {"stop", "stop"},
	} {
		ours, empty := ctl("`"+c.name+"`, a million records", large, c.arguments), ctl("a new log", small, c.arguments)
		if c.name == "stop" {
			ours, empty = ours.after(func() { b.grant(large) }), empty.after(func() { b.grant(small) })
		}
		interleave(200, ours, empty)
		printWithin(ours, empty)
	}
	verify, sum := ctl("`audit verify`, a million records", large, "audit verify"), process("`sha256sum`", 0, "", "sha256sum", large+"/audit/control_audit.log")
	sides := []*side{verify, sum}
	if huge {
		sides = append(sides, ctl("`audit verify`, ten million", b.withRecords(10_000_000), "audit verify"))
	}
	interleave(7, sides...)
	printWithin(verify, sum)
	if huge {
		printWithin(sides[2], verify)
	}
}

func (b *bench) installs() {
	release, target := b.path("control-plane"), b.path("target")
	tidy := func() {
		check(rig.RemoveAll(target))
		unix.Sync()
	}
	ours := process("Install", 0, "", release+"/deploy_control_plane.sh", "--root", target).after(tidy)
	plain := process("`sha256sum -c`, `cp -r`, `sync`", 0, "", "sh", "-ec",
		`cd "$1"; sha256sum -c SHA256SUMS; cp -r . "$2"; find "$2" -exec sync {} +`, "sh", release, target).after(tidy)
	ours.memoryMB, plain.memoryMB = nil, nil
	interleave(30, ours, plain)
	printWithin(ours, plain)
}
