import assert from "node:assert/strict";
import { describe } from "node:test";
import { eventually } from "./support/waiting.mjs";
import { poison, scenario, times, untilDead } from "./support/world.mjs";

describe("the overview", { concurrency: 2 }, () => {
  scenario("a healthy server says that all is well, and its queues can be opened", async ({ routes, serve, open }) => {
    const server = await serve({ queues: { orders: { routes }, "알림 메일?": { routes } } });
    await server.publish("orders", { delay: "1h", body: {} }, poison("no stock"));
    await untilDead(server, "orders", 1);
    const user = await open(server);
    await user.seesHeading("All is well");
    await user.sees("2 queues on 1 server.");
    await user.reads(user.stat("Delayed"), "1");
    await user.audit("overview");
    await user.follow("알림 메일?");
    await user.seesHeading("알림 메일?");
    await user.audit("queue");
    await user.page.goBack();
    await user.follow("1", user.row("orders"));
    await user.sees("no stock", user.panel("Causes"));
  });

  scenario("among 500 queues the troubled come first, and one kind does not bury another", async (world) => {
    const { routes, serve, open } = world;
    const queues = Object.fromEntries(
      times(499, (n) => [`queue-${n}`, { routes: n < 440 ? routes : { Job: { worker: true } } }]),
    );
    queues.last = { retry: { attempts: 100, backoff: "200ms", max_backoff: "1s" }, routes };
    const server = await serve({ queues });
    for (let n = 440; n < 499; n++) await server.publish(`queue-${n}`, { type: "Job", body: {} });
    await server.publish("last", ...times(3, () => ({ body: { status: 500 } })));
    const user = await open(server);
    await user.seesHeading("60 queues need attention");
    await user.sees("58 more like this");
    await user.hasInView(user.finding("Handler failing"));
    await user.hasInView(user.finding("No worker"));

    const rows = user.row("", user.panel("Queues"));
    assert.equal(await rows.count(), 50);
    assert.equal(await rows.filter({ hasText: "Idle" }).count(), 0);
    await user.follow("Next page", user.panel("Queues"));
    await user.sees("51–100 of 500");
    await user.field("Filter the queues").pressSequentially("queue-123");
    await eventually(async () => (await rows.count()) === 1);
    await user.page.reload();
    await user.row("queue-123").waitFor();
    assert.equal(await rows.count(), 1);

    await user.follow("58 more like this");
    await user.sees("1–20 of 59", user.panel("Findings"));
    await user.audit("overview-of-500");
  });

  scenario("an unknown address is not found, and is not stale", async ({ handler, routes, serve, open }) => {
    const user = await open(await serve({ queues: { orders: { routes } }, once: { room: handler.route } }));
    const unknown = ["queues/nope", "queues/nope/dead", "queues/orders/nope", "queues/orders/messages/77", "once/nope"];
    for (const path of [...unknown, "notifications/nope", "nope", "queues/%E0%A4%A"]) {
      await user.visit("#/");
      await user.seesHeading("All is well");
      await user.visit(`#/${path}`);
      await user.seesHeading("Not found");
      await user.sees("Live");
      assert.equal(await user.staleBar().count(), 0, path);
    }
    await user.audit("not-found");
  });

  scenario("a queue is paused, and its dead letter redriven, by keyboard alone", async (world) => {
    const { handler, routes, serve, open } = world;
    const server = await serve({ queues: { orders: { routes } } });
    await server.publish("orders", poison("no stock"));
    await untilDead(server, "orders", 1);
    const user = await open(server);
    const use = async (role, name, within) => {
      await user.tabTo(user.find(role, name, within));
      await user.page.keyboard.press("Enter");
    };
    await use("button", "Skip to the content");
    await use("link", "orders", user.panel("Queues"));
    await use("button", "Pause");
    await user.page.locator('button[aria-disabled="false"]:focus', { hasText: "Resume" }).waitFor();
    assert.equal((await server.depths("orders")).paused, true);
    await user.page.keyboard.press("Enter");
    await user.seesResult("Resumed orders on every server.");

    handler.mend();
    await use("link", "Dead letters 1");
    await use("button", "Redrive all");
    await user.page.locator("dialog :focus", { hasText: "Go back" }).waitFor();
    await user.page.keyboard.press("Escape");
    await user.page.locator('button[aria-disabled="false"]:focus', { hasText: "Redrive all" }).waitFor();
    assert.equal((await server.depths("orders")).dead, 1);
    await user.page.keyboard.press("Enter");
    await use("button", "Redrive 1");
    await eventually(() => handler.handled.length === 1);
  });
});
