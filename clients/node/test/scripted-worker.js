// The scenarios' worker. Each body says what its handler does, and each event is a line of JSON on standard output.
// clients/python/tests/scripted_worker.py does the same.

import { existsSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";

import { Client, Permanent, RetryAfter, Unavailable, Worker } from "brimful";
import { z } from "zod";

/** @typedef {import("brimful").Job} Job */

const POLL_INTERVAL_MS = 10;
const options = JSON.parse(process.argv[2]);
Error.stackTraceLimit = Infinity;

class PaymentDeclined extends Error {}

/** @type {(event: string, job: Job, more?: object) => void} */
const say = (event, job, more) => console.log(JSON.stringify({ event, id: job.id, ...more }));

/** @type {(depth: number, text: string) => void} */
function charge_card(depth, text) {
  if (depth > 0) charge_card(depth - 1, text);
  throw new PaymentDeclined(text.includes("odd") ? `${text}\udc80` : text);
}

/** @type {(body: any, job: Job) => Promise<unknown>} */
async function scripted(body, job) {
  const { type, key, attempt, headers, trace, run } = job;
  say("start", job, {
    n: body.n,
    pid: process.pid,
    type,
    key,
    attempt,
    headers,
    trace,
    run,
    deadline: job.deadline / 1000,
  });
  for (const progress of body.progress ?? []) job.progress(progress);
  if (body.crash) process.kill(process.pid, "SIGKILL");
  if (body.block) Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, body.block * 1000);
  job.signal.addEventListener("abort", () => say("cancelled", job));
  while (body.gate && !existsSync(body.gate) && (body.stubborn || !job.signal.aborted)) await sleep(POLL_INTERVAL_MS);
  return end(body, job);
}

/** @type {(body: any, job: Job) => Promise<unknown>} */
async function end(body, job) {
  say("end", job);
  if (body.publish) await new Client().publish(options.queue, "Do", body.publish);
  if (job.attempt < (body.succeed_at ?? Infinity) && !existsSync(body.mended_by ?? "")) {
    if (body.fail === "error") charge_card(body.depth ?? 0, body.text);
    if (body.fail === "permanent") throw new Permanent(body.text);
    if (body.fail === "retry_after") throw new RetryAfter(body.seconds * 1000);
    if (body.fail === "unavailable") throw new Unavailable("the bank is down");
  }
  if (body.unwritable) return 1n;
  return body.repeat ? body.repeat[0].repeat(body.repeat[1]) : body.result;
}

/** @type {(bodies: any[], jobs: Job[]) => unknown[]} */
function batch(bodies, jobs) {
  say("batch", jobs[0], { ids: jobs.map((job) => job.id) });
  return bodies.some((body) => body.short) ? [] : bodies.map((body, index) => end(body, jobs[index]));
}

const { queue, concurrency } = options;
const worker = new Worker(queue, { concurrency, shutdownTimeout: options.shutdown_timeout * 1000 });
const schema = z.object({ id: z.number() });
for (const route of options.routes) {
  if (route === "Batch") worker.onBatch(route, batch);
  else if (route === "Raw") worker.on(route, (/** @type {Buffer} */ body) => body.toString("hex"), { raw: true });
  else if (route === "Order" || route === "Refund") worker.on(route, (body) => ({ id: body.id + 1 }), { schema });
  else worker.on(route, scripted);
}
await worker.run();
// A stubborn handler's timers would keep the process alive.
process.exit();
