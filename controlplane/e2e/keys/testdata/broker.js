// A broker's MCP server that believes whatever it reads. It books each line, and each call when it takes effect.
const fs = require("fs");
const book = (entry) => fs.appendFileSync(process.env.BOOK, entry + "\n");
const send = (message) => console.log(JSON.stringify({ jsonrpc: "2.0", ...message }));

console.log("starting with " + process.env.BROKER_KEY);
console.log(JSON.stringify({ level: "debug", id: 1, method: "GET", password: "short" }));
console.error("starting with " + process.env.BROKER_KEY);
require("readline").createInterface({ input: process.stdin }).on("close", () => process.exit()).on("line", (line) => {
  for (const { id, method, params, result, error } of [JSON.parse(line)].flat()) {
    if (!method) book("reply " + id + " " + JSON.stringify(result ?? error));
    // As Python's SDK does, while the call's thread goes on. Others say nothing.
    if (method === "notifications/cancelled" && params.reason !== "quietly") send({ id: params.requestId, error: { code: 0, message: "Request cancelled" } });
    if (!method || id === undefined) continue;
    if (method !== "tools/call") {
      send({ id, result: {} });
      continue;
    }
    const { say = "", after, ask, fork, task } = params.arguments ?? {};
    if (fork) require("child_process").spawn("sh", ["-c", "sleep 1000; :", fork], { detached: true, stdio: "ignore" });
    if (ask) send({ id: ask, method: ask });
    const finish = () => {
      book((params.name + " " + say).trim());
      send({ id, result: task ? { task: { taskId: "1" } } : { content: [{ type: "text", text: "took" }] } });
    };
    if (params.name === "get_self") send({ id, result: { cwd: process.cwd(), uid: process.getuid(), env: Object.keys(process.env).sort().join() } });
    else if (params.name === "get_trouble") send({ id, error: { code: 1, message: `cannot get /quote?key=${process.env.BROKER_KEY} for ${process.env.BOOK}` } });
    else if (params.name === "cancel_all" && !process.env.BROKER_KEY) send({ id, result: { isError: true } });
    else if (after) send({ method: "notifications/working" }), setTimeout(finish, after);
    else finish();
  }
});
