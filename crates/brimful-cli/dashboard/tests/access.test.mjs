import assert from "node:assert/strict";
import { describe } from "node:test";
import { TOKEN } from "./support/server.mjs";
import { poison, scenario, untilDead } from "./support/world.mjs";

const ACTIONS = /^(Pause|Redrive|Delete|Correct|Run now|Cancel|Forget|Publish)/;

async function serveWithTokens({ handler, routes, serve }) {
  const tokens = [
    { token: "reader-token", can: ["read"] },
    { token: "orders-admin-token", can: ["admin"], queues: ["orders"] },
    { token: "publisher-token", can: ["publish"] },
  ];
  return serve({
    server: { token: TOKEN, tokens },
    queues: { orders: { routes }, payroll: { routes } },
    schedules: { nightly: { cron: "0 2 1 1 *", queue: "orders" } },
    once: { room: handler.route },
  });
}

describe("access", { concurrency: 2 }, () => {
  scenario("nothing is shown before a token that can read is typed", async (world) => {
    const user = await world.open(await serveWithTokens(world), "#/queues/payroll");
    await user.submit("Token", "틀린 wrong");
    await user.sees("That is not this server's token.");
    await user.audit("sign-in");
    await user.submit("Token", "publisher-token");
    await user.sees("lacks the scope read");
    await user.signIn(TOKEN);
    await user.seesHeading("payroll");
    await user.page.reload();
    await user.seesHeading("payroll");
    assert.ok(!(await user.page.content()).includes(TOKEN) && !user.page.url().includes(TOKEN));
  });

  scenario("signing out, or in, while the server is down shows the form", async (world) => {
    const server = await serveWithTokens(world);
    const user = await world.open(server);
    await user.signIn(TOKEN);
    await user.row("payroll").waitFor();
    await server.kill();
    await user.press("Sign out");
    await user.seesHeading("Sign in");
    assert.equal(await user.page.getByText("payroll").count(), 0);
    await user.submit("Token", TOKEN);
    await user.sees("The server does not answer.");
    assert.ok(await user.field("Token").isVisible());
  });

  scenario("a token that can only read is offered no action", async (world) => {
    const server = await serveWithTokens(world);
    const [dead, delayed] = await server.publish("orders", poison("no stock"), { delay: "1h", body: {} });
    await untilDead(server, "orders", 1);
    await server.post("/v1/once/room/dune", { reply: "7" });
    const pages = {
      "queues/orders": "Nothing is running.",
      [`queues/orders/dead?open=${dead}`]: "As stored",
      [`queues/orders/messages/${delayed}`]: "It waits for",
      schedules: "nightly",
      "once/room?key=dune": "As stored",
    };
    for (const [token, hasActions] of [
      [TOKEN, true],
      ["reader-token", false],
    ]) {
      const user = await world.open(server);
      await user.signIn(token);
      for (const [path, text] of Object.entries(pages)) {
        await user.visit(`#/${path}`);
        await user.sees(text);
        const actions = user.find("button", ACTIONS).or(user.find("link", "Publish"));
        assert.equal((await actions.count()) > 0, hasActions, `${path} with ${token}`);
      }
    }
  });

  scenario("a token for one queue sees and acts on that one alone", async (world) => {
    const server = await serveWithTokens(world);
    for (const queue of ["orders", "payroll"]) await server.publish(queue, { key: "acme", delay: "1h", body: {} });
    const user = await world.open(server);
    await user.signIn("orders-admin-token");
    await user.sees("1 queue on 1 server.");
    await user.find("img", /^Throughput/).waitFor();
    assert.equal(await user.find("link", /payroll|Once/).count(), 0);
    await user.submit("Find a message by id or key", "acme");
    await user.sees("1 match");
    await user.follow("Servers");
    await user.reads(user.cell(user.row("this server"), "Queues"), "1");
    await user.visit("#/queues/payroll");
    await user.seesHeading("Not allowed");
    await user.visit("#/queues/orders");
    await user.press("Pause");
    await user.seesResult("Paused orders on every server.");
  });
});
