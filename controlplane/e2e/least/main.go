// Command least is the floor for control-reader check: it takes the root as its argument and makes
// the bare system calls.
package main

import (
	"os"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/e2e/bare"
	_ "forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/bigstack" // as in the reader
)

func main() { bare.Calls(os.Args[1], controlplane.Save)() }
