// Each test has its own folder, handler, servers and browser tab, all on loopback.

import assert from "node:assert/strict";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test } from "node:test";
import { startHandler } from "./handler.mjs";
import { startServer } from "./server.mjs";
import { startUser } from "./user.mjs";
import { eventually } from "./waiting.mjs";

export const times = (count, make) => Array.from({ length: count }, (_, index) => make(index));

/** A message that the handler refuses for good. */
export const poison = (reply, fields) => ({ type: "Order", body: { status: 422, reply }, ...fields });

export const untilDead = (server, queue, count) => eventually(async () => (await server.depths(queue)).dead === count);

/** A test. Its body gets the means to start what it needs, and all that is stopped afterwards, last first. */
export function scenario(name, body) {
  test(name, async () => {
    const folder = mkdtempSync(join(tmpdir(), "brimful-dashboard-"));
    const stops = [() => rmSync(folder, { recursive: true, maxRetries: 3 })];
    const t = { name, after: (stop) => stops.unshift(stop) };
    const complaints = [];
    try {
      const handler = await startHandler(t);
      await body({
        t,
        folder,
        handler,
        routes: { "*": handler.route },
        serve: (settings, env) => startServer(t, folder, settings, env),
        async open(server, hash = "", options = {}) {
          const user = await startUser(t, server, complaints, options);
          await user.visit(hash);
          return user;
        },
      });
    } finally {
      for (const stop of stops) await stop();
    }
    assert.deepEqual(complaints, []);
  });
}
