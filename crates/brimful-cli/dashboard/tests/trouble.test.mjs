import assert from "node:assert/strict";
import { describe } from "node:test";
import { LAPTOP, PHONE } from "./support/audit.mjs";
import { startBroker } from "./support/programs.mjs";
import { startRelay } from "./support/relay.mjs";
import { eventually } from "./support/waiting.mjs";
import { startWorker } from "./support/worker.mjs";
import { scenario, times } from "./support/world.mjs";

const order = (body, fields) => ({ type: "Order", body, ...fields });
const SINCE = /for \d+ (s|min), since .*\d\d:\d\d:\d\d UTC/;

// Most of these wait half a minute for the server to be sure, so they wait together.
describe("trouble", { concurrency: true }, () => {
  for (const store of ["SQLite", "Redis"]) {
    scenario(`a handler that is down is named, and the oldest age rises, on ${store}`, async (world) => {
      const { t, handler, serve, open } = world;
      const relay = await startRelay(t, handler.route.http);
      const broker = store === "Redis" ? (await startBroker(t, "redis")).url : undefined;
      const server = await serve({ broker, queues: { orders: { routes: { Order: { http: relay.url } } } } });
      const user = await open(server);
      await user.seesHeading("All is well");

      relay.cut();
      await server.publish("orders", ...times(20, (id) => order({ id })));
      await user.seesHeading("1 queue needs attention");
      for (const text of [/Order/, SINCE]) await user.sees(text, user.finding("Handler down"));
      await user.reads(user.cell(user.row("orders"), "Oldest"), /^[1-9]\d s$/);
      await user.follow("See what waits", user.finding("Handler down"));
      await user.sees(/Waits for/);

      relay.mend();
      await user.follow("Brimful");
      await user.seesHeading("All is well");
      await eventually(() => handler.handled.length === 20);
    });
  }

  scenario("a handler that answers 500 is shown with its route and its error", async ({ handler, serve, open }) => {
    const retry = { attempts: 1000, backoff: "500ms", max_backoff: "1s" };
    const server = await serve({ queues: { orders: { retry, routes: { Order: handler.route } } } });
    await server.publish("orders", ...times(20, () => order({ status: 500, reply: "the tax table is missing" })));
    const user = await open(server);
    const finding = user.finding(/Handler (failing|down)/);
    for (const text of [/Order/, "the tax table is missing", SINCE]) await user.sees(text, finding);
    await user.follow("orders", user.panel("Queues"));
    await user.sees(/Handler (failing|down)/, user.row("Order", user.panel("Routes")));
    await user.audit("queue-in-trouble");
  });

  scenario("a handler that hangs is shown, and its run can be cancelled", async ({ handler, serve, open }) => {
    const server = await serve({ queues: { orders: { concurrency: 1, routes: { Order: handler.route } } } });
    const [id] = await server.publish("orders", order({ hang: true }), order({}));
    const user = await open(server);
    await user.sees(/Order/, user.finding("Handler hanging"));
    await user.follow("Open the message", user.finding("Handler hanging"));
    await user.press("Cancel message");
    await user.answer("Cancel 1 message?", "Cancel it");
    await user.seesResult(`Cancelled message ${id}.`);
    await eventually(() => handler.handled.length === 1);
  });

  scenario("a route with no worker is shown until one connects", async ({ t, serve, open }) => {
    const server = await serve({ queues: { reports: { routes: { Export: { worker: true } } } } });
    await server.publish("reports", { type: "Export", body: {} });
    const user = await open(server);
    await user.follow("See the servers", user.finding("No worker"));
    await user.sees("No worker is connected.");
    await startWorker(t, server, "reports", { name: "exporter", routes: [{ name: "Export" }], credit: 4 });
    await user.sees("1 of 4", user.row("exporter"));
    await user.follow("Brimful");
    await user.panel("Queues").waitFor();
    await user.misses(user.finding("No worker"));
  });

  scenario("a backlog that grows is shown with the time to drain it", async ({ t, serve, open }) => {
    const server = await serve({
      queues: { mail: { concurrency: 1, routes: { "*": { exec: ["/bin/sleep", "0.5"] } } } },
    });
    const publish = () => server.publish("mail", ...times(30, () => order({}))).catch(() => {});
    const publishing = setInterval(publish, 1000);
    t.after(() => clearInterval(publishing));
    const user = await open(server);
    await user.sees(/drain/, user.finding("Backlog"));
    await user.follow("Open the queue", user.finding("Backlog"));
    await user.sees(/\d+ (s|min) to drain/, user.panel("Activity"));
  });

  scenario("a limit that binds is shown", async ({ routes, serve, open }) => {
    const server = await serve({ queues: { mail: { limits: { rate: "1/s" }, routes } } });
    await server.publish("mail", ...times(500, () => order({})));
    const user = await open(server);
    await user.sees(SINCE, user.finding("At a limit"));
  });

  scenario("a stuck key in the third of three queues is in view at once", async ({ routes, serve, open }) => {
    const billing = { ordered: true, retry: { attempts: 100, backoff: "200ms", max_backoff: "1s" }, routes };
    const server = await serve({ queues: { orders: { routes }, mail: { routes }, billing } });
    const first = order({ status: 500, reply: "no such plan" }, { key: "acme" });
    const [id] = await server.publish("billing", first, ...times(5, () => order({}, { key: "acme" })));
    const user = await open(server);
    const finding = user.finding("Key stuck");
    for (const text of ["billing", /acme/, "no such plan"]) await user.sees(text, finding);
    for (const size of [PHONE, LAPTOP]) {
      await user.page.setViewportSize(size);
      await user.hasInView(user.find("heading", "1 queue needs attention"));
      await user.hasInView(finding);
    }
    assert.match(await user.row("", user.panel("Queues")).first().innerText(), /^billing/);
    await user.audit("overview-in-trouble");
    await user.follow("Open the message", finding);
    await user.seesHeading(`Message ${id}`);
  });

  scenario("a tick that no server publishes is shown as missed", async ({ routes, serve, open }) => {
    const schedules = { pulse: { every: "1s", queue: "jobs", type: "Pulse" } };
    const server = await serve({ shutdown_timeout: "10m", queues: { jobs: { routes } }, schedules });
    const [id] = await server.publish("jobs", order({ hang: true }));
    await eventually(async () => (await server.message("jobs", id)).state === "running");
    await eventually(async () => (await server.get("/v1/schedules")).schedules[0].last_at);
    const user = await open(server);
    // A server that drains publishes no ticks, and the hanging run keeps this one draining.
    server.signal("SIGTERM");
    await user.sees("Draining", user.page.getByRole("banner"));
    await user.follow("See the schedules", user.finding("Tick missed"));
    await user.sees("Tick missed", user.row("pulse"));
    await user.audit("schedules-in-trouble");
  });
});
