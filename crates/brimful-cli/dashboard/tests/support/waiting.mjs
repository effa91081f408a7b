import { setTimeout as sleep } from "node:timers/promises";

/** The slowest finding takes about 40 s, and the machine may be busy. Lower it to see a failure sooner. */
export const PATIENCE_MS = Number(process.env.BRIMFUL_PATIENCE_MS ?? 120_000);

export async function eventually(holds) {
  for (const began = Date.now(); Date.now() - began < PATIENCE_MS; await sleep(100)) {
    if (await holds()) return;
  }
  throw new Error(`it never held: ${holds}`);
}
