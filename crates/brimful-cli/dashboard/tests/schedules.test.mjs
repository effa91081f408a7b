import assert from "node:assert/strict";
import { scenario } from "./support/world.mjs";

scenario("schedules show their ticks, and one is run now", async ({ handler, routes, serve, open }) => {
  const schedules = {
    yearly: { cron: "0 2 1 1 *", timezone: "Europe/Berlin", queue: "jobs", type: "Report", body: { reply: "by hand" } },
    pulse: { every: "2s", queue: "jobs", type: "Pulse" },
  };
  const user = await open(await serve({ queues: { jobs: { keep_finished: "1h", routes } }, schedules }));
  await user.follow("Schedules");
  await user.sees(/\d\d:\d\d:\d\d UTC/, user.cell(user.row("pulse"), "Last tick"));
  for (const text of ["0 2 1 1 * in Europe/Berlin", "None yet", "01:00:00 UTC"])
    await user.sees(text, user.row("yearly"));
  await user.audit("schedules");
  await user.find("button", "Run now: yearly").dblclick();
  await user.follow("Open it");
  await user.reads(user.stored("Result"), "by hand");
  assert.equal(handler.handled.filter((body) => body.includes("by hand")).length, 1);
});
