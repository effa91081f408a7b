import assert from "node:assert/strict";
import { describe } from "node:test";
import { eventually } from "./support/waiting.mjs";
import { startWorker } from "./support/worker.mjs";
import { scenario, times } from "./support/world.mjs";

describe("the fleet", { concurrency: true }, () => {
  scenario("two servers show the same totals, which are those of both", async ({ routes, serve, open }) => {
    // Each takes only so many a second, so neither can reach the total alone.
    const settings = {
      queues: { orders: { rate_limit: "10/s", routes }, slow: { concurrency: 3, prefetch: 0, routes } },
    };
    const servers = [await serve(settings), await serve(settings)];
    await servers[0].publish("orders", ...times(5000, () => ({ body: {} })));
    await servers[0].publish("slow", ...times(6, () => ({ body: { hang: true } })));
    const user = await open(servers[0]);
    for (const server of servers) {
      await user.visit("#/", server);
      await user.sees("2 queues on 2 servers");
      await user.sees("All servers together");
      await user.reads(user.stat("Handled/s"), /^(1[89]|2[0-2])$/);
      await user.reads(user.cell(user.row("slow"), "Running"), "6");
    }
    await user.follow("slow", user.panel("Queues"));
    for (const { port } of servers) await user.sees(`:${port}`, user.panel("Running longest"));
  });

  scenario("servers and workers are listed, with the settings that disagree", async ({ t, serve, open }) => {
    const settingsWith = (attempts) => ({
      queues: { jobs: { retry: { attempts }, routes: { Export: { worker: true } } } },
    });
    const [first, second] = [await serve(settingsWith(3)), await serve(settingsWith(9))];
    await startWorker(t, second, "jobs", {
      name: "exporter",
      version: "4.5.6",
      routes: [{ name: "Export" }],
      credit: 8,
    });
    const user = await open(first);
    await user.follow("See the servers", user.finding("Servers disagree"));
    const disagreement = user.row("retry", user.panel("Settings that disagree"));
    await user.sees(new RegExp(`3.* on .*:${first.port}`), disagreement);
    await user.sees(new RegExp(`9.* on .*:${second.port}`), disagreement);
    for (const text of ["4.5.6", "0 of 8", `:${second.port}`]) await user.sees(text, user.row("exporter"));

    const rowOf = ({ port }) => user.row(`:${port}`, user.panel("Fleet"));
    await user.sees("this server", rowOf(first));
    await user.reads(user.cell(rowOf(second), "Version"), /^\d+\.\d+\.\d+/);
    await rowOf(second).getByRole("link").click();
    await user.find("link", "jobs", user.panel("Fleet")).waitFor();
    await user.audit("servers");

    second.signal("SIGTERM");
    await user.misses(rowOf(second));
    await user.misses(disagreement);
  });

  scenario("charts outlast a reload and a restart", async ({ handler, routes, serve, open }) => {
    const settings = { queues: { orders: { routes } } };
    const server = await serve(settings);
    await server.publish("orders", ...times(300, () => ({ body: {} })));
    await eventually(() => handler.handled.length === 300);
    const user = await open(server, "#/queues/orders");
    const chart = user.find("img", /^Throughput .* Handled peaked at [1-9]/);
    await chart.waitFor();
    await user.page.reload();
    await chart.waitFor();

    server.signal("SIGTERM");
    await server.ended;
    await user.visit("#/queues/orders", await serve(settings));
    await chart.waitFor();
    await user.follow("Overview");
    await user.panel("Queues").waitFor();
    await chart.hover();
    await user.sees(/\d\d:\d\d:\d\d UTC/, user.find("figure").first());
    assert.equal(handler.handled.length, 300);
  });

  scenario("figures that are one server's alone say so", async ({ routes, serve, open }) => {
    const user = await open(await serve({ broker: "memory://", queues: { orders: { routes } } }));
    await user.sees("Rates and runs of orders are this server's alone");
    await user.sees("this server only", user.row("orders"));
    await user.follow("orders");
    await user.sees("These charts are of this server alone.");
    await user.follow("Servers");
    await user.sees("Other servers cannot be seen for orders");
  });
});
