package main

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/e2e/rig"
)

const (
	tradeCommand = "trade-for-ever"
	mcpPrograms  = "/usr/local/lib/control-plane-tests/mcp/"
	mcpServer    = mcpPrograms + "node_modules/.bin/mcp-server-everything"

	keysProfile = `user = "4242"
files.scratch = ["$FOLDER/trader"]
[[api]]
name = "broker"
port = 9001
upstream = "https://bench.test"
headers_file = "$HEADERS"
needs = ["save"]
free = ["GET /account"]
on_close = ["DELETE /orders"]
[[mcp]]
name = "everything"
command = ["` + mcpServer + `"]
user = "4343"
needs = ["save"]
free = ["echo"]
`
	// nginxConfig adds the same header, keeps its connections, checks nothing and logs nothing.
	nginxConfig = `daemon off; master_process off; pid $FOLDER/nginx.pid; events {}
http {
	access_log off; keepalive_requests 1000000;
	client_body_temp_path $FOLDER; proxy_temp_path $FOLDER; fastcgi_temp_path $FOLDER; uwsgi_temp_path $FOLDER; scgi_temp_path $FOLDER;
	upstream broker { server 203.0.113.1:443; keepalive 16; keepalive_requests 1000000; }
	server {
		listen 127.0.0.1:9001;
		location / { proxy_pass https://broker; proxy_http_version 1.1; proxy_set_header Connection ""; proxy_set_header Key secret; }
	}
}`
	// mcpClient is the official client. It takes orders such as "echo 50", and prints how long each call took.
	mcpClient = `const need = require("module").createRequire("` + mcpPrograms + `");
const client = new (need("@modelcontextprotocol/sdk/client/index.js").Client)({ name: "bench", version: "1" });
const [command, ...args] = process.argv.slice(1);
client.connect(new (need("@modelcontextprotocol/sdk/client/stdio.js").StdioClientTransport)({ command, args, stderr: "ignore" })).then(async () => {
  for await (const order of require("readline").createInterface({ input: process.stdin })) {
    const [name, count] = order.split(" "), times = [];
    while (times.length < count) {
      const began = process.hrtime.bigint();
      if ((await client.callTool({ name, arguments: { message: "hi", a: 1, b: 2 } })).isError) throw new Error("denied");
      times.push(process.hrtime.bigint() - began + "ns");
    }
    console.log(times.join(" "));
  }
  await client.close();
});`
)

// keys times an API behind TLS and a veth pair beside nginx, and an MCP call beside a direct one.
func (b *bench) keys() {
	t := &outsideTest{}
	defer t.end()
	network := rig.NewNetwork(t)
	network.Name("203.0.113.1", "bench.test")
	listener := tls.NewListener(network.Listen("203.0.113.1:443"), network.TLS("bench.test"))
	go func() {
		_ = http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			expect(r.Header.Get("Key") == "secret", "the proxy")
			must(fmt.Fprint(w, must(io.Copy(io.Discard, r.Body))))
		}))
	}()
	root, client := b.install("keys"), b.path("trader/bench")
	run("install", "-D", must(os.Executable()), client)
	headers := rig.TempDir(t) + "/headers" // the benchmark's folder is not root's
	check(os.WriteFile(headers, []byte("Key: secret\n"), 0o600))
	b.write("keys/etc/agents/trader.toml", strings.NewReplacer("$FOLDER", b.folder, "$HEADERS", headers).Replace(keysProfile))
	b.start(network.Command("nginx", "-e", "stderr", "-c", b.write("nginx.conf", strings.ReplaceAll(nginxConfig, "$FOLDER", b.folder)))...)
	waitUntil("nginx", func() bool { _, err := os.Stat(b.path("nginx.pid")); return err == nil })
	confined := func(argv ...string) []string {
		return network.Command(append(b.command("control-gate", root, "run", "--profile", "trader", "--"), argv...)...)
	}

	compare := func(peer string, theirs, ours []string, jobs [][2]string) {
		askThem, askUs := startFetcher(t, theirs), startFetcher(t, ours)
		for _, job := range jobs {
			them, us := &side{name: peer, sample: askThem.sampler(job[1] + " 200")}, &side{name: job[0], sample: askUs.sampler(job[1] + " 200")}
			interleave(30, them, us)
			printWithin(us, them)
		}
	}
	compare("nginx", network.Command(client, tradeCommand), confined(client, tradeCommand),
		[][2]string{{"`[[api]]`, a free request", "GET"}, {"`[[api]]`, an order", "POST"}})
	filtered := confined("node", "-e", mcpClient, "control-gate", "mcp", "everything")
	compare("direct", []string{"node", "-e", mcpClient, mcpServer}, filtered,
		[][2]string{{"`[[mcp]]`, a free call", "echo"}, {"`[[mcp]]`, a gated call", "get-sum"}})
	// No filter can be faster than one bare copy each way, and ours with its relay than two.
	for _, floor := range [][2]string{{"once", "cat | " + mcpServer + " | cat"}, {"twice", "cat | cat | " + mcpServer + " | cat | cat"}} {
		compare("through `cat` "+floor[0], []string{"node", "-e", mcpClient, "sh", "-c", floor[1]}, filtered,
			[][2]string{{"`[[mcp]]`, a gated call", "get-sum"}})
	}
}

// tradeForEver takes orders such as "POST 50", and prints how long each request took.
func tradeForEver() {
	for orders := bufio.NewReader(os.Stdin); ; {
		var method string
		var count int
		if _, err := fmt.Fscanln(orders, &method, &count); err != nil {
			os.Exit(0)
		}
		body := map[string]string{"POST": `{"symbol":"AAPL","qty":"1","side":"buy","type":"market","time_in_force":"day"}`}[method]
		times := repeated(count, func() {
			response, err := http.DefaultClient.Do(must(http.NewRequest(method, "http://127.0.0.1:9001/account", strings.NewReader(body))))
			check(err)
			expect(string(must(io.ReadAll(response.Body))) == fmt.Sprint(len(body)), "the broker")
			check(response.Body.Close())
		})()
		fmt.Println(strings.Trim(fmt.Sprint(times), "[]"))
	}
}
