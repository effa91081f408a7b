import assert from "node:assert/strict";
import { describe } from "node:test";
import { startBroker } from "./support/programs.mjs";
import { startRelay } from "./support/relay.mjs";
import { eventually } from "./support/waiting.mjs";
import { poison, scenario, times, untilDead } from "./support/world.mjs";

describe("liveness", { concurrency: true }, () => {
  scenario("a server that stops answering leaves no claim that all is well", async ({ routes, serve, open }) => {
    const server = await serve({ queues: { orders: { routes } } });
    const user = await open(server);
    await user.seesHeading("All is well");
    await user.find("img", /^Throughput/).waitFor();
    server.signal("SIGSTOP");
    await user.seesHeading("No news from the server");
    await user.sees(/This page: \d+ s old/, user.staleBar());
    assert.equal(await user.page.getByText("Live", { exact: true }).count(), 0);
    await user.audit("stale");
    server.signal("SIGCONT");
    await user.seesHeading("All is well");
    await user.misses(user.staleBar());
  });

  scenario("a broker that stops is named, and a list that it fed is marked in view", async (world) => {
    const { t, routes, serve, open } = world;
    const relay = await startRelay(t, (await startBroker(t, "redis")).url);
    const server = await serve({ queues: { orders: { broker: relay.url, routes } } });
    await server.publish("orders", ...times(50, () => ({ delay: "1h", body: {} })));
    const user = await open(server, "#/queues/orders/messages");
    await user.row("").nth(49).scrollIntoViewIfNeeded();

    relay.cut();
    await user.sees(/Messages: \d+ s old/, user.staleBar());
    await user.hasInView(user.staleBar());
    await user.hasInView(user.row("").nth(49));
    await user.follow("Brimful");
    await user.sees("orders", user.finding("Broker not answering"));
    await user.reads(user.cell(user.row("orders"), "Ready"), "–");
    await user.audit("broker-down");
    relay.mend();
    await user.seesHeading("All is well");
  });

  scenario("updates keep the focus, the selection and the scroll", async ({ routes, serve, open }) => {
    const server = await serve({ queues: { orders: { routes } } });
    const causes = ["apple", "birch", "cedar", "daisy", "elder"];
    await server.publish("orders", ...causes.flatMap((cause, place) => times(6 - place, () => poison(cause))));
    await untilDead(server, "orders", 20);
    const user = await open(server, "#/queues/orders/dead");
    const elder = user.find("link", /elder/, user.panel("Causes"));
    await user.row("", user.panel("Dead letters")).first().getByRole("checkbox").check();
    await elder.focus();
    await elder.evaluate((link) => getSelection().selectAllChildren(link));
    await user.page.evaluate(() => scrollTo(0, 120));

    // The last cause becomes the most frequent.
    await server.publish("orders", ...times(30, () => poison("elder")));
    await user.reads(user.cell(user.row("elder", user.panel("Causes")), "Count"), "32");
    const state = () => [document.activeElement.textContent, getSelection().toString(), scrollY];
    const text = await elder.textContent();
    assert.deepEqual(await user.page.evaluate(state), [text, text, 120]);
    await user.find("button", "Redrive 1 selected").waitFor();

    await user.find("heading", "Causes").click();
    await eventually(async () => (await user.row("", user.panel("Causes")).first().innerText()).includes("elder"));
  });

  scenario("times go by the server's clock, and name the browser's zone", async ({ routes, serve, open }) => {
    const server = await serve({ queues: { orders: { routes } } });
    const [id] = await server.publish("orders", { delay: "90m", body: {} });
    const user = await open(server, "", { timezoneId: "Asia/Seoul" });
    await user.page.clock.setSystemTime(Date.now() + 5 * 3_600_000);
    await user.visit(`#/queues/orders/messages/${id}`);
    await user.sees(/It is due in (8\d|90) min/);
    await user.sees(/\d\d:\d\d:\d\d GMT\+9/, user.panel("Details"));
  });
});
