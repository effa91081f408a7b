import assert from "node:assert/strict";
import { describe } from "node:test";
import { eventually } from "./support/waiting.mjs";
import { poison, scenario, times, untilDead } from "./support/world.mjs";

async function openDeadLetters({ routes, serve, open }, letters) {
  const server = await serve({ queues: { orders: { routes } } });
  const ids = await server.publish("orders", ...letters);
  await untilDead(server, "orders", letters.length);
  const user = await open(server, "#/queues/orders/dead");
  return { server, user, ids, cause: (text) => user.row(text, user.panel("Causes")) };
}

const traceback = (line) =>
  poison(`Traceback (most recent call last):\n  File "app.py", line 7, in handle\n    work()\n${line}`);
const wordOf = (number) => number.toString(26).replace(/\d/g, (digit) => "qrstuvwxyz"[digit]);

describe("dead letters", { concurrency: 2 }, () => {
  scenario("redriving one cause leaves a cause that differs only in its status", async (world) => {
    const letters = [404, 500].flatMap((status) => times(700, () => poison(`tax service answered ${status}`)));
    const { server, user, cause } = await openDeadLetters(world, letters);
    world.handler.mend();
    await user.press(/^Redrive/, cause("answered 404"));
    await user.find("dialog").waitFor();
    await user.audit("question");
    await user.answer("Redrive 700 dead letters of orders?", "Redrive 700");
    await user.seesResult("Redrove 700 dead letters.");
    await eventually(() => world.handler.handled.length === 700);
    assert.ok(world.handler.handled.every((body) => body.includes("404")));
    assert.equal((await server.depths("orders")).dead, 700);
    await user.misses(cause("answered 404"));
  });

  scenario("every cause among 3,000 is counted, with addresses merged and exceptions apart", async (world) => {
    const exceptions = ["KeyError: 'sku'", "ZeroDivisionError: division by zero", "TimeoutError: timed out"];
    const { user, cause } = await openDeadLetters(world, [
      ...times(1000, (n) => poison(`no account for ${wordOf(n)}@example.com`)),
      ...exceptions.flatMap((line) => times(666, () => traceback(line))),
      ...times(2, () => poison("the newest cause")),
    ]);
    const counts = { "no account": "1,000", KeyError: "666", ZeroDivision: "666", TimeoutError: "666", newest: "2" };
    for (const [text, count] of Object.entries(counts)) await user.reads(user.cell(cause(text), "Count"), count);
    assert.equal(await cause("").count(), 5);
    await user.sees("3,000 in all");
    await user.audit("dead-letters");

    await cause("KeyError").getByRole("link").click();
    await user.sees("666 matching");
    await user.sees('File "app.py", line 7', user.panel("Causes"));
    await user.press("Delete matching");
    await user.answer("Delete 666 dead letters of orders?", "Delete 666");
    await user.follow("Show every cause");
    await user.sees("2,334 in all");
  });

  for (const [verb, past] of [
    ["Redrive", "Redrove"],
    ["Delete", "Deleted"],
  ]) {
    scenario(`"${verb} all" asks with the count, and spares what dies after that`, async (world) => {
      const { server, user } = await openDeadLetters(
        world,
        times(30, () => poison("early")),
      );
      await user.find("button", `${verb} all`).dblclick();
      await user.find("dialog").waitFor();
      await server.publish("orders", ...times(50, () => poison("late")));
      await untilDead(server, "orders", 80);
      world.handler.mend();
      await user.answer(`${verb} 30 dead letters of orders?`, `${verb} 30`);
      await user.seesResult(`${past} 30 dead letters.`);
      const { messages } = await server.get("/v1/queues/orders/dead");
      assert.deepEqual(
        messages.map(({ body }) => body.reply),
        Array(50).fill("late"),
      );
    });
  }

  scenario("filters and a selection narrow what is acted on", async (world) => {
    const letters = times(6, (n) => poison("no stock", { key: n < 4 ? "acme" : "other" }));
    const { server, user, ids } = await openDeadLetters(world, letters);
    await user.submit("Key", "acme");
    await user.sees("4 matching");
    for (const id of ids.slice(0, 2)) await user.field(`Select ${id}`).check();
    await user.press("Delete 2 selected");
    await user.answer("Delete 2 dead letters of orders?", "Delete 2");
    await user.sees("2 matching");
    const { messages } = await server.get("/v1/queues/orders/dead");
    assert.deepEqual(messages.map(({ id }) => id).sort(), ids.slice(2).sort());
    await user.submit("Reason or body contains", "nothing like it");
    await user.sees("No dead letter matches.");
  });

  scenario("a body is shown as stored, corrected and redriven", async (world) => {
    const body = '{"price":10.50,"z":1,"z":2,"10":"a",\r\n"status":422,"reply":"<b>bad</b> price"}';
    const letter = { type: "Order", headers: { shop: "seoul" }, body_base64: btoa(body) };
    const { user, ids } = await openDeadLetters(world, [letter]);
    await user.follow(ids[0], user.panel("Dead letters"));
    assert.equal(await user.stored("Body").textContent(), body);
    await user.sees("<b>bad</b> price");
    await user.press("Correct the body");
    await user.audit("dead-letter");
    await user.field("New body").fill((await user.field("New body").inputValue()).replace("422", "200"));
    await user.press("Redrive with this body");
    await user.answer("Redrive 1 dead letter with the new body?", "Redrive 1");
    await user.sees("There are no dead letters.");
    await eventually(() => world.handler.handled.length === 1);
    assert.deepEqual(world.handler.handled, [body.replace("422", "200")]);
  });
});
