// node trial.js load|run URL MESSAGES: one trial of BullMQ. `load` reads one JSON body from each line of its input.

import { readFileSync } from "node:fs";
import { Queue, Worker } from "bullmq";

const QUEUE = "orders";
const GIVE_UP_AFTER_MS = 300_000;
// Its guide suggests 100 to 300. More slots, more workers and automatic pipelining add memory but no speed.
const CONCURRENCY = 100;

const [step, url, count] = process.argv.slice(2);
const messages = Number(count);
/** @type {object} */
const connection = { url };

/** @param {Queue} queue */
async function load(queue) {
  const bodies = readFileSync(0, "utf8").split("\n", messages);
  for (let first = 0; first < messages; first += 1000) {
    const jobs = bodies.slice(first, first + 1000).map((body) => ({ name: "OrderPlaced", data: JSON.parse(body) }));
    await queue.addBulk(jobs);
  }
}

/** @param {Queue} queue */
async function run(queue) {
  const ledger = new Uint8Array(messages);
  /** @param {import("bullmq").Job<{ number: number }>} job */
  const handle = async (job) => void (ledger[job.data.number] += 1);
  const options = { connection, concurrency: CONCURRENCY, removeOnComplete: { count: 0 }, autorun: false };
  const worker = new Worker(QUEUE, handle, options);
  await worker.waitUntilReady();

  const [began, cpuBefore] = [performance.now(), process.cpuUsage()];
  await new Promise((resolve, reject) => {
    setTimeout(() => reject(new Error("it stalled")), GIVE_UP_AFTER_MS).unref();
    let completed = 0;
    // A job is announced as completed once the server has answered.
    worker.on("completed", () => ++completed === messages && resolve(undefined));
    worker.on("error", reject).run().catch(reject);
  });
  const [seconds, cpu] = [(performance.now() - began) / 1000, process.cpuUsage(cpuBefore)];
  const peakKibibytes = Number(/VmHWM:\s*(\d+)/.exec(readFileSync("/proc/self/status", "utf8"))?.[1]);

  await worker.close();
  const wrong = ledger.filter((times) => times !== 1).length;
  const left = await queue.getJobCountByTypes("waiting", "active", "delayed", "failed");
  if (wrong > 0 || left > 0) {
    throw new Error(`${wrong} of ${messages} messages were not handled exactly once, and ${left} are left`);
  }
  return {
    messages_per_second: messages / seconds,
    cpu_micros_per_message: (cpu.user + cpu.system) / messages,
    peak_mb: (peakKibibytes * 1024) / 1e6,
  };
}

if ((step !== "load" && step !== "run") || !(url && messages > 0)) {
  throw new Error("usage: node trial.js load|run URL MESSAGES");
}
const queue = new Queue(QUEUE, { connection });
if (step === "load") {
  await load(queue);
} else {
  console.log(JSON.stringify(await run(queue)));
}
await queue.close();
