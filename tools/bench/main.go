// Command bench times the release's programs beside their peers, and prints a Markdown table.
// Start it with tools/bench/run.
package main

import (
	"flag"
	"fmt"
	"os"
	"regexp"
)

// question is asked of every interface. With save granted and trading not, they all must answer so.
type question struct {
	name, gate, tool string
	allow            bool
}

var questions = []question{{"allow", "save", "Write", true}, {"denial", "trading", "Bash", false}}

func main() {
	switch {
	case len(os.Args) == 3 && os.Args[1] == actCommand:
		actForEver(os.Args[2])
	case len(os.Args) == 3 && os.Args[1] == echoCommand:
		echoForEver(os.Args[2])
	case len(os.Args) == 5 && os.Args[1] == serveCommand:
		serveForEver(os.Args[2:])
	case len(os.Args) > 2 && os.Args[1] == filterCommand:
		execFiltered(os.Args[2:])
	case len(os.Args) == 2 && os.Args[1] == relayCommand:
		relayForEver()
	case len(os.Args) == 2 && os.Args[1] == fetchCommand:
		fetchForEver()
	case len(os.Args) == 2 && os.Args[1] == tradeCommand:
		tradeForEver()
	}
	tarball := flag.String("tarball", "", "the release")
	empty := flag.String("empty", "", "an empty Go program, built like the release")
	least := flag.String("least", "", "one that makes only the bare system calls")
	only := flag.String("only", "", "run only the parts whose names match: process, socket, library, activity, stop, log, install, idle, hosts, keys, start, folders, fleet")
	huge := flag.Bool("huge", false, "also time a log of ten million records, which takes 2 GB of disk")
	flag.Parse()

	b := setUp(*tarball)
	defer b.tearDown()
	fmt.Print(header)
	for _, part := range []struct {
		name string
		run  func()
	}{
		{"process", func() { b.processes(*empty, *least) }}, {"socket", b.sockets}, {"library", b.library}, {"activity", b.activity}, {"stop", b.stops},
		{"log", func() { b.logs(*huge) }}, {"install", b.installs}, {"idle", b.idle},
		{"hosts", b.hosts}, {"keys", b.keys}, {"start", b.confinedStarts},
		{"folders", b.folders}, {"fleet", b.fleet},
	} {
		if regexp.MustCompile(*only).MatchString(part.name) {
			part.run()
		}
	}
}

// check panics, so that the deferred clearing up runs.
func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func expect(truth bool, what string) {
	if !truth {
		panic("wrong answer from " + what)
	}
}
