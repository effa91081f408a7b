// node trial.js PORT MESSAGES BATCH: one trial of sqs-consumer. Each message's attribute `millis` says how long it takes.

import { readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { GetQueueUrlCommand, SQSClient } from "@aws-sdk/client-sqs";
import { Consumer } from "sqs-consumer";

const GIVE_UP_AFTER_MS = 300_000;
const SLOTS = 100;

const [port, messages, batchSize] = process.argv.slice(2).map(Number);
const sqs = new SQSClient({
  endpoint: `http://127.0.0.1:${port}`,
  useQueueUrlAsEndpoint: false,
  region: "us-east-1",
  credentials: { accessKeyId: "dummy", secretAccessKey: "dummy" },
  // The default of 50 would make deletes wait for a connection.
  requestHandler: { httpAgent: { keepAlive: true, maxSockets: 200 } },
});
const queueUrl = (await sqs.send(new GetQueueUrlCommand({ QueueName: "orders" }))).QueueUrl ?? "";
const ledger = new Uint8Array(messages);

/** @param {import("@aws-sdk/client-sqs").Message} message */
async function handleMessage(message) {
  await sleep(Number(message.MessageAttributes?.millis.StringValue));
  ledger[JSON.parse(message.Body ?? "").number] += 1;
  return message;
}

const [began, cpuBefore] = [performance.now(), process.cpuUsage()];
await new Promise((resolve, reject) => {
  setTimeout(() => reject(new Error("it stalled")), GIVE_UP_AFTER_MS);
  let deleted = 0;
  // An instance runs the messages of one receive side by side, and waits for all of them.
  for (let instance = 0; instance < SLOTS / batchSize; instance++) {
    const options = { sqs, queueUrl, batchSize, messageAttributeNames: ["All"], handleMessage };
    const consumer = Consumer.create(options);
    // A message is announced as processed once its delete has been answered.
    consumer.on("message_processed", () => ++deleted === messages && resolve(undefined));
    consumer.on("error", reject).on("processing_error", reject).start();
  }
});
const [seconds, cpu] = [(performance.now() - began) / 1000, process.cpuUsage(cpuBefore)];
const peakKibibytes = Number(/VmHWM:\s*(\d+)/.exec(readFileSync("/proc/self/status", "utf8"))?.[1]);
if (ledger.some((times) => times !== 1)) {
  throw new Error("some messages were not handled exactly once");
}
const sample = {
  messages_per_second: messages / seconds,
  cpu_micros_per_message: (cpu.user + cpu.system) / messages,
  peak_mb: (peakKibibytes * 1024) / 1e6,
};
process.stdout.write(JSON.stringify(sample), () => process.exit(0));
