import assert from "node:assert/strict";
import { describe } from "node:test";
import { scenario, times } from "./support/world.mjs";

const FIND = "A key, or its start";

describe("once", { concurrency: 2 }, () => {
  scenario("a key is found exactly, with its result, among many that start the same", async (world) => {
    const server = await world.serve({ once: { room: world.handler.route } });
    const create = (n) => server.post(`/v1/once/room/film-${n}`, { reply: `{"room":${n}.0}` });
    await create(1);
    // More than a list holds start with film-1, and all are newer.
    await Promise.all(times(150, (n) => create(1000 + n)));
    const user = await world.open(server);
    await user.follow("Once");
    await user.submit(FIND, "film-1");
    assert.equal(await user.stored("Result").textContent(), '{"room":1.0}');
    await user.sees("Only 100 are listed, and there may be more.");
    await user.submit(FIND, "film-100");
    await user.sees("This exact key has no result.");
    await user.follow("film-1007");
    await user.reads(user.stored("Result"), '{"room":1007.0}');
  });

  scenario("keys show their state, and a long one can be forgotten on a phone", async ({ handler, serve, open }) => {
    const server = await serve({ once: { lobby: handler.route, room: { ...handler.route, timeout: "10m" } } });
    const key = `기생충/${"x".repeat(246)}`;
    await server.post(`/v1/once/room/${encodeURIComponent(key)}`, { reply: "7" });
    server.post("/v1/once/room/dune", { hang: true }).catch(() => {});
    const user = await open(server, "#/once/lobby", { viewport: { width: 390, height: 700 } });
    await user.follow("room");
    await user.sees("Creating", user.row("dune"));
    await user.hasInView(user.find("button", `Forget ${key}`));
    await user.follow(key);
    await user.reads(user.stored("Result"), "7");
    await user.audit("once");
    await user.press(`Forget ${key}`, user.row(key));
    await user.answer("Forget 1 result of room?", "Forget it");
    await user.sees("This exact key has no result.");
    const { keys } = await server.get("/v1/once/room");
    assert.deepEqual(
      keys.map((listed) => listed.key),
      ["dune"],
    );
  });
});
