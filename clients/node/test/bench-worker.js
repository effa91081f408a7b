// node bench-worker.js CONCURRENCY: the worker that bench/workers/trial.py times from outside.

import { readFileSync, writeFileSync } from "node:fs";
import { Worker } from "brimful";

const file = process.env.LEDGER ?? "";
const ledger = readFileSync(file);
/** @param {{ number: number }} order */
const record = async ({ number }) => void (ledger[number] = (ledger[number] ?? 0) + 1);

await new Worker("orders", { concurrency: Number(process.argv[2]) }).on("OrderPlaced", record).run();
writeFileSync(file, ledger);
