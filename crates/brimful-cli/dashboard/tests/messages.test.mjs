import assert from "node:assert/strict";
import { describe } from "node:test";
import { eventually } from "./support/waiting.mjs";
import { scenario, times } from "./support/world.mjs";

const SEARCH = "Find a message by id or key";

describe("messages", { concurrency: 2 }, () => {
  scenario("a key leads to what blocks it, and cancelling that frees it", async ({ handler, routes, serve, open }) => {
    const server = await serve({
      queues: { jobs: { ordered: true, retry: { backoff: "1h", max_backoff: "1h" }, routes } },
    });
    const key = `acme/${"k".repeat(251)}`;
    const job = (body) => ({ type: "Export", key, body });
    const [first, second] = await server.publish("jobs", job({ status: 500, reply: "no such plan" }), job({}), job({}));
    await eventually(async () => (await server.message("jobs", first)).state === "delayed");

    const user = await open(server, "#/queues/jobs");
    await user.follow("Keys");
    for (const text of ["no such plan", "its next attempt"]) await user.sees(text, user.row(key));
    await user.reads(user.cell(user.row(key), "Waiting"), /^[23]$/);
    await user.audit("keys");
    await user.follow(key);
    await user.row("Blocked").nth(1).waitFor();
    await user.audit("messages");

    await user.submit(SEARCH, ` ${key} `);
    await user.sees("3 matches");
    await user.audit("search");
    await user.follow(second);
    await user.sees("is ahead of it, and is delayed after 1 attempt");
    await user.sees("no such plan");
    await user.audit("message-blocked");
    await user.follow(first);
    await user.sees("no such plan", user.find("group", "Last error"));
    await user.press("Cancel message");
    await user.answer("Cancel 1 message?", "Go back");
    assert.equal((await server.message("jobs", first)).state, "delayed");
    await user.press("Cancel message");
    await user.answer("Cancel 1 message?", "Cancel it");
    await eventually(() => handler.handled.length === 2);
  });

  scenario("an id leads to its message, which is run now and shows its result", async ({ routes, serve, open }) => {
    const server = await serve({ queues: { jobs: { keep_finished: "1h", routes } } });
    const reply = '{"rows":12345678901234567890,"total":1.50}';
    const [id] = await server.publish("jobs", {
      type: "Export",
      delay: "1h",
      headers: { team: "서울" },
      body: { reply },
    });
    const user = await open(server);
    await user.submit(SEARCH, "nothing-like-it");
    await user.sees("No message has exactly this id or key.");
    await user.submit(SEARCH, id);
    await user.sees("It waits for the end of its delay.");
    await user.sees("서울");
    await user.press("Run now");
    await user.sees("It is done, after 1 attempt.");
    assert.equal(await user.stored("Result").textContent(), reply);
    await user.audit("message-done");
  });

  scenario("a running message shows its progress", async ({ routes, serve, open }) => {
    const server = await serve({ queues: { jobs: { routes } } });
    const [id] = await server.publish("jobs", { body: { hang: true } });
    const user = await open(server, "#/queues/jobs");
    await user.follow(id, user.panel("Running longest"));
    await user.sees("It is running, on attempt 1.");
    await server.call("POST", `/v1/queues/jobs/messages/${id}/progress`, '{"share":0.50}');
    assert.equal(await user.stored("Progress").textContent(), '{"share":0.50}');
  });

  scenario("a body is shown exactly as it is stored, and as text", async ({ serve, open }) => {
    const server = await serve({ queues: { jobs: {} } });
    const user = await open(server);
    const show = async (body) => {
      const { id } = await server.call("POST", "/v1/queues/jobs/messages", body);
      await user.visit(`#/queues/jobs/messages/${id}`);
      await user.seesHeading(`Message ${id}`);
      return user.stored("Body").textContent();
    };
    for (const body of [
      "<img src=x onerror=alert(1)>",
      '\uFEFF {"a":\r\n1} ',
      '{"price":10.50,"z":1,"z":2,"10":"a"}',
    ]) {
      assert.equal(await show(body), body);
      assert.equal(await user.page.locator("img").count(), 0);
    }
    await user.press("Indented");
    await user.sees('"price": 10.50');
    assert.equal(await user.stored("Body").textContent(), '{\n  "price": 10.50,\n  "z": 1,\n  "z": 2,\n  "10": "a"\n}');

    assert.equal(await show(new Uint8Array([0xff, 0, 0x10])), "ff 00 10");
    await user.sees("3 bytes, not UTF-8");
    await user.press("Base64");
    await user.reads(user.stored("Body"), "/wAQ");

    assert.equal((await show(`${"long ".repeat(20_000)}end`)).length, 50_000);
    await user.press("Show the rest");
    await user.sees(/end$/, user.find("group", "Body"));
  });

  scenario("a list's filters and page are in its address", async ({ serve, open }) => {
    const server = await serve({ queues: { jobs: {} } });
    await server.publish("jobs", ...times(120, (n) => ({ type: n % 2 ? "Odd & #1" : "Even", delay: "1h", body: n })));
    const user = await open(server, "#/queues/jobs/messages");
    await user.field("State").selectOption("Delayed");
    await user.submit("Type", "Odd & #1");
    await user.misses(user.row("Even"));
    await user.follow("Next page");

    const colleague = await open(server, new URL(user.page.url()).hash);
    await colleague.find("link", "First page").waitFor();
    assert.deepEqual(await colleague.cell(colleague.row(""), "Type").allTextContents(), Array(10).fill("Odd & #1"));
    assert.equal(await colleague.field("Type").inputValue(), "Odd & #1");
  });
});
