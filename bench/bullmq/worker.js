// node worker.js CONCURRENCY: a BullMQ worker that bench/workers/trial.py times from outside.

import { openSync, readFileSync, writeSync } from "node:fs";
import { Worker } from "bullmq";

const file = process.env.LEDGER ?? "";
const ledger = readFileSync(file);
/** @param {import("bullmq").Job<{ number: number }>} job */
const handle = async (job) => void (ledger[job.data.number] += 1);
const connection = { host: "127.0.0.1", port: Number(process.env.REDIS_PORT) };
new Worker("orders", handle, { connection, concurrency: Number(process.argv[2]), removeOnComplete: { count: 0 } });

process.on("SIGTERM", () => {
  // Only its own counts are written, since another worker may share the file.
  const shared = openSync(file, "r+");
  ledger.forEach((times, number) => times > 0 && writeSync(shared, ledger, number, 1, number));
  process.exit();
});
