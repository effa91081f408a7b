import assert from "node:assert/strict";
import { describe } from "node:test";
import { startBroker } from "./support/programs.mjs";
import { startRelay } from "./support/relay.mjs";
import { eventually } from "./support/waiting.mjs";
import { scenario } from "./support/world.mjs";

const FORM = "#/queues/orders/publish";
const listed = async (server) => (await server.get("/v1/queues/orders/messages")).messages;

describe("publishing and pausing", { concurrency: 2 }, () => {
  scenario("the form sets every option of the API", async ({ routes, serve, open }) => {
    const server = await serve({ queues: { orders: { routes } } });
    const user = await open(server, FORM, { timezoneId: "Asia/Seoul" });
    await user.press("Add a header");
    await user.field("Run").selectOption("At a time");
    await user.field("Priority").selectOption("High");
    const at = `${new Date().getFullYear() + 2}-01-31T09:00`;
    const fields = { Type: "Order", Key: "고객 50%41", Body: '{"n":1}', "Header 1": "shop", "Value 1": "서울" };
    const options = { "Time in Asia/Seoul": at, "Unique key": "order-7", "Idempotency key": "첫째" };
    for (const [label, text] of Object.entries({ ...fields, ...options })) await user.field(label).fill(text);
    await user.audit("publish");
    await user.press("Publish");
    await user.seesResult("Published");

    const [{ type, key, body, priority, headers, due_at: due }] = await listed(server);
    assert.deepEqual([type, key, body, priority], ["Order", "고객 50%41", { n: 1 }, "high"]);
    assert.deepEqual([headers.shop, headers["brimful-unique"]], ["서울", "order-7"]);
    assert.ok(Math.abs(Date.parse(due) - Date.parse(`${at}+09:00`)) < 60_000, due);

    await user.field("Body").fill("another");
    await user.press("Publish");
    await user.seesResult(/Publish: .*idempotency key/i);
    await user.field("Idempotency key").fill("");
    await user.press("Publish");
    await user.seesResult("Nothing new was published");
    await user.audit("results");
  });

  scenario("a delay is taken, and a wrong one is refused in view", async ({ routes, serve, open }) => {
    const user = await open(await serve({ queues: { orders: { routes } } }), FORM);
    await user.field("Written as").selectOption("Base64");
    await user.field("Run").selectOption("After a delay");
    await user.submit("Delay", "soon");
    await user.seesResult("The body is not valid Base64.");
    await user.field("Body").fill("/wAQ");
    await user.press("Publish");
    await user.seesResult("The delay is wrong");
    await user.field("Delay").fill("90m");
    await user.press("Publish");
    await user.follow("Open it");
    await user.sees(/It is due in (8\d|90) min/);
    await user.reads(user.stored("Body"), "ff 00 10");
  });

  scenario("a type that no route takes is warned of", async ({ handler, serve, open }) => {
    const server = await serve({ queues: { orders: { routes: { Order: handler.route, "Refund.*": handler.route } } } });
    const user = await open(server, FORM);
    const warning = user.panel("Publish a message").getByText("No route takes");
    await user.field("Body").fill('{"type":"Odrer"}');
    await user.sees('No route takes the type "Odrer".');
    await user.field("Type").fill("Refund.Asked");
    await user.misses(warning);
    await user.submit("Type", "Refund");
    await user.answer("Publish anyway?", "Go back");
    assert.deepEqual(await listed(server), []);
    await user.press("Publish");
    await user.answer("Publish anyway?", "Publish anyway");
    await user.seesResult(/Published .* No route takes the type "Refund"/);
  });

  scenario("a double click publishes once, and pauses once", async ({ routes, serve, open }) => {
    const server = await serve({ queues: { orders: { routes } } });
    const user = await open(server, FORM);
    // The second click comes after the first has had its whole effect, as it can with a quick server.
    async function doubleClick(name, nextName, result) {
      await user.press(name);
      await user.seesResult(result);
      await user.find("button", nextName).and(user.page.locator('[aria-disabled="false"]')).hover();
      await user.page.mouse.down({ clickCount: 2 });
      await user.page.mouse.up({ clickCount: 2 });
    }
    const posts = [];
    user.page.on("request", (request) => request.method() === "POST" && posts.push(request));
    await doubleClick("Pause", "Resume", "Paused orders");
    await doubleClick("Publish", "Publish", "Published");
    await user.field("Key").fill("quick");
    await user.find("button", "Publish").dblclick();
    await eventually(async () => (await listed(server)).some(({ key }) => key === "quick"));
    await user.follow("Messages");
    await user.row("quick").waitFor();

    assert.deepEqual(
      posts.map((post) => post.url().split("/").at(-1)),
      ["pause", "messages", "messages"],
    );
    assert.ok(posts[1].headers()["idempotency-key"]);
    assert.equal((await listed(server)).length, 2);
    assert.equal((await server.depths("orders")).paused, true);
  });

  scenario("a publish whose answer was lost is not stored twice when it is tried again", async (world) => {
    const server = await world.serve({ queues: { orders: {} } });
    const user = await world.open(server, FORM);
    const loseAnswer = (route) => route.fetch().then(() => route.abort());
    await user.page.route("**/v1/queues/orders/messages", loseAnswer, { times: 1 });
    for (const result of ["The action may still have happened.", "Published"]) {
      await user.press("Publish");
      await user.answer("Publish anyway?", "Publish anyway");
      await user.seesResult(result);
    }
    assert.equal((await listed(server)).length, 1);
  });

  scenario("Pause works while a publish waits, and the publish ends in an error", async (world) => {
    const { t, routes, serve, open } = world;
    const relay = await startRelay(t, (await startBroker(t, "redis")).url);
    const server = await serve({ store: "sqlite://store.db", queues: { orders: { broker: relay.url, routes } } });
    const user = await open(server, FORM);
    await user.field("Body").waitFor();
    relay.stall();
    await user.press("Publish");
    await user.press("Pause");
    await user.seesResult("Paused orders on every server.");
    assert.ok(await user.find("button", "Publish").isDisabled());
    relay.cut();
    await user.seesResult("Publish: ");
  });
});
