package main

import (
	"bufio"
	_ "embed"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/gateclient"
)

//go:embed gate.rego
var policy string

// opaData is the state of the install, as OPA's data.
func opaData(emergency string) string {
	boot := strings.TrimSpace(string(must(os.ReadFile(controlplane.BootIDPath))))
	return fmt.Sprintf(`{"boot_id":%[1]q,"emergency_stop":%[2]q,"gates":{"global":{"raw":"ON","boot_id":%[1]q},
"mutations":{"raw":"ON","boot_id":%[1]q},"save":{"raw":"ON","boot_id":%[1]q},"delete":{"raw":"OFF"},"trading":{"raw":"OFF"}}}`, boot, emergency)
}

func (b *bench) startOPA() {
	check(os.Mkdir(b.path("opa"), 0o700))
	b.write("opa/gate.rego", policy)
	b.write("opa/data.json", opaData("OFF"))
	b.opa = b.start("opa", "run", "--server", "--addr", "unix://"+b.path("opa.sock"), "--log-level", "error",
		"--skip-version-check", "--watch", b.path("opa"))
	waitUntil("OPA's start", func() bool { _, err := os.Stat(b.path("opa.sock")); return err == nil })
}

// opaEval exits 0 for an allow and 1 for a denial.
func (b *bench) opaEval(allow bool, input string) *side {
	return process("`opa eval`", exitCode(allow, 1), input, "opa", "eval", "--fail", "--stdin-input", "--data", b.path("opa"), "data.gate.allow = true")
}

func exitCode(allow bool, denial int) int {
	if allow {
		return 0
	}
	return denial
}

// askOPA keeps a connection and sends prepared bytes to OPA's leanest API, so that little of
// the time is the client's.
func (b *bench) askOPA(gate string) func() bool {
	conn := must(net.Dial("unix", b.path("opa.sock")))
	replies := bufio.NewReader(conn)
	body := `{"gate":"` + gate + `"}`
	request := fmt.Appendf(nil, "POST /v0/data/gate/allow HTTP/1.1\r\nHost: opa\r\nContent-Length: %d\r\n\r\n%s", len(body), body)
	return func() bool {
		must(conn.Write(request))
		reply, err := http.ReadResponse(replies, nil)
		check(err)
		answer := string(must(io.ReadAll(reply.Body)))
		check(reply.Body.Close())
		expect(answer == "true\n" || answer == "false\n", "OPA: "+answer)
		return answer == "true\n"
	}
}

func (b *bench) askGate(gate string) (ask func() bool, hangUp func()) {
	client, g := &gateclient.Client{Socket: b.socket}, must(controlplane.ParseGate(gate))
	return func() bool {
		verdict := client.Check(g)
		expect(verdict.Cause != gateclient.CauseNoAnswer && verdict.Cause != gateclient.CauseBusy, verdict.Reason)
		return verdict.Allow
	}, client.Close
}
