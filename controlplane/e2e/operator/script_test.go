package operator_test

import (
	"errors"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
	"github.com/stretchr/testify/require"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/e2e/rig"
)

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "6") // many tests here wait for a time limit or a lock
	rig.Main(m)
}

// TestScripts gives each script a fresh install at $CP, which the programs on its path act on.
func TestScripts(t *testing.T) {
	wrappers := rig.TempDir(t)
	for _, program := range []string{"controlctl", "control-reader"} {
		rig.Write(t, filepath.Join(wrappers, program), "#!/bin/sh\nexec \"$CP/bin/"+program+"\" --root \"$CP\" \"$@\"\n")
		require.NoError(t, os.Chmod(filepath.Join(wrappers, program), 0o755))
	}
	testscript.Run(t, testscript.Params{
		Dir: "testdata",
		Setup: func(env *testscript.Env) error {
			env.Setenv("CP", rig.Install(t).Root)
			env.Setenv("PATH", wrappers+":"+env.Getenv("PATH"))
			env.Setenv("SUDO_USER", "alice")
			env.Setenv("BOOT_ID", strings.TrimSpace(rig.Read(t, controlplane.BootIDPath)))
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){"exits": exits, "open": open, "type": typeInto},
	})
}

// exits CODE COMMAND... requires that exit code.
func exits(ts *testscript.TestScript, _ bool, args []string) {
	code := 0
	if failure, failed := errors.AsType[*exec.ExitError](ts.Exec(args[1], args[2:]...)); failed {
		code = failure.ExitCode()
	}
	if strconv.Itoa(code) != args[0] {
		ts.Fatalf("exit code %d, not %s", code, args[0])
	}
}

// open GATE... requires that exactly these gates are open.
func open(ts *testscript.TestScript, _ bool, gates []string) {
	if got := (controlplane.Reader{Root: ts.Getenv("CP")}).State().Open().String(); got != strings.Join(gates, " ") {
		ts.Fatalf("open are: %s", got)
	}
}

// type FILE LINE... writes a state file by hand.
func typeInto(ts *testscript.TestScript, _ bool, args []string) {
	ts.Check(os.WriteFile(ts.Getenv("CP")+"/state/"+args[0], []byte(strings.Join(args[1:], "\n")+"\n"), 0o600))
}
