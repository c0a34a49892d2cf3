// The other half of the Npm test in stock_clients_test.cc: node client.js URL TOKEN
"use strict";

const PATIENCE_MS = 120000;

function loadNats() {
  try {
    return require("./node_modules/nats");
  } catch (error) {
    throw new Error("npm's nats is not installed: run tools/deps test", { cause: error });
  }
}

async function main([servers, token]) {
  const { connect, headers } = loadNats();
  const connection = await connect({ servers, token, timeout: PATIENCE_MS, reconnect: false });
  const wait = { timeout: PATIENCE_MS };

  const trace = headers();
  trace.set("Trace", "1");
  connection.publish("from.node", "hello", { headers: trace });
  console.log((await connection.request("sdk", "this", wait)).string());
  await connection.request("nobody", "", wait).catch((e) => console.log(`no responders: ${e.code}`));

  const jobs = [];
  connection.subscribe("job", { queue: "workers", callback: (_, job) => jobs.push(job.string()) });
  connection.subscribe("node", { callback: (_, m) => m.respond(`node got ${m.string()}`) });
  const last = connection.subscribe("to.*", { max: 1 });
  await connection.flush();
  console.log("ready");

  for await (const m of last) console.log(m.subject, m.headers.get("Trace"), m.string());
  await connection.drain();
  console.log(jobs.join(" "));
}

main(process.argv.slice(2)).catch((error) => {
  console.error(error);
  process.exit(1);
});
