// campaign-worker.js URL SERVER: a worker for the fault campaigns, which passes each message on to their handler.

import { Worker } from "brimful";

const [url = "", server = ""] = process.argv.slice(2);

await new Worker("events", { concurrency: 8 })
  .on("Work", async (number, job) => {
    const headers = { "webhook-id": job.id, "x-server": server };
    const { status } = await fetch(url, { method: "POST", body: String(number), headers, signal: job.signal });
    if (status !== 200) throw new Error(`the handler answered ${status}`);
  })
  .run();
