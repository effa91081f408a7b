// The scenarios' client. It answers each line of JSON on standard input with one on standard output.
// clients/python/tests/scripted_client.py does the same.

import { createInterface } from "node:readline";

import { Client } from "brimful";

const { urls, retries } = JSON.parse(process.argv[2]);
const client = new Client({ url: urls ?? undefined, retries });

/** @type {(value: unknown) => unknown} */
const shown = (value) => (Buffer.isBuffer(value) ? { hex: value.toString("hex") } : (value ?? null));

/** @type {(positional: any[], named: any) => Promise<unknown>} */
async function perform([call, first, second, given], named) {
  const body = given?.hex ? Buffer.from(given.hex, "hex") : given;
  if (call === "once") return shown(await client.once(first, second, body));
  if (call === "publish") {
    const { idempotency_key: idempotencyKey, at, delay } = named;
    const options = { ...named, idempotencyKey, at: at && new Date(at), delay: delay && delay * 1000 };
    const { id, duplicate } = await client.publish(first, second, body, options);
    return { id, duplicate };
  }
  const job = client.job(first, second);
  if (call === "result") return shown(await job.result({ timeout: named.timeout * 1000 }));
  const message = await (call === "info" ? job.info() : call === "cancel" ? job.cancel() : job.runNow());
  return { ...message, body: shown(message.body), due_at: message.dueAt && message.dueAt.getTime() / 1000 };
}

for await (const line of createInterface(process.stdin)) {
  const order = JSON.parse(line);
  const answer = await perform(order.arguments, order.named).then(
    (value) => ({ value }),
    ({ name, message, status = null }) => ({ error: name.replace("Brimful", ""), text: message, status }),
  );
  console.log(JSON.stringify(answer));
}
