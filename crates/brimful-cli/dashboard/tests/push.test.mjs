import assert from "node:assert/strict";
import { join } from "node:path";
import { describe } from "node:test";
import { startFcm } from "./support/programs.mjs";
import { eventually } from "./support/waiting.mjs";
import { scenario, times } from "./support/world.mjs";

const tokens = (count, start) => times(count, (n) => `${start}-${n}`);
const tomorrow = () => new Date(Date.now() + 86_400_000);

async function servePush({ t, folder, serve }, settings) {
  const fcm = await startFcm(t, join(folder, "key.json"));
  const server = await serve({ push: { credentials: "key.json", endpoint: fcm.url, ...settings } });
  const notify = async (title, tokens, fields) =>
    (await server.post("/v1/notifications", { tokens, notification: { title, body: "Hello" }, ...fields })).id;
  const settled = (id) => eventually(async () => (await server.get(`/v1/notifications/${id}`)).pending === 0);
  return { fcm, server, notify, settled };
}

describe("push", { concurrency: 3 }, () => {
  scenario("each cause of failure has its reason and its addresses", async (world) => {
    const { server, notify, settled } = await servePush(world);
    const failing = [...tokens(200, "malformed"), ...tokens(9, "mismatched"), ...tokens(5, "unregistered")];
    await settled(await notify("주말 할인", [...tokens(300, "device"), ...failing]));
    const user = await world.open(server);
    await user.follow("Push");
    await user.follow("주말 할인");
    const causes = {
      INVALID_ARGUMENT: [200, "malformed"],
      UNREGISTERED: [5, "unregistered"],
      SENDER_ID_MISMATCH: [9, "mismatched"],
    };
    for (const [code, [count, start]] of Object.entries(causes)) {
      await user.reads(user.cell(user.row(code), "Recipients"), `${count}`);
      assert.notEqual(await user.cell(user.row(code), "Reason").innerText(), "");
      await user.follow(code);
      const addresses = user.panel(`Addresses with ${code}`).locator("code");
      await addresses.first().waitFor();
      assert.deepEqual((await addresses.allTextContents()).slice(0, 5), tokens(5, start));
    }
    await user.audit("notification");
    await user.press("Resend failed");
    await user.answer("Resend to 209 recipients?", "Resend 209");
    await user.seesResult("Queued 209 recipients again.");
  });

  scenario("a cause that changes when someone else resends is shown anew", async (world) => {
    const { server, notify } = await servePush(world);
    const id = await notify("Sale", tokens(3, "changing"));
    const user = await world.open(server, `#/notifications/${id}`);
    await user.reads(user.cell(user.row("INVALID_ARGUMENT"), "Recipients"), "3");
    await server.post(`/v1/notifications/${id}/resend`);
    await user.reads(user.cell(user.row("SENDER_ID_MISMATCH"), "Recipients"), "3");
    assert.equal(await user.row("INVALID_ARGUMENT").count(), 0);
  });

  scenario("an outage of FCM is shown in place of sending", async (world) => {
    const { fcm, server, notify } = await servePush(world);
    await fcm.stop();
    await notify("Sale", tokens(5, "device"));
    const user = await world.open(server);
    await user.follow("Open push", user.finding("FCM down"));
    await user.sees("FCM down", user.row("Sale"));
    await user.audit("push-in-trouble");
    await user.follow("Sale");
    await user.seesHeading("Sale");
    await user.finding("FCM down").waitFor();
  });

  scenario("scheduled, untitled and undeliverable notifications show their true states", async (world) => {
    const { server, notify } = await servePush(world);
    const untitled = await notify("", ["device"]);
    await notify("Gone", tokens(3, "unregistered"));
    await notify("Later", tokens(4, "device"), { send_at: tomorrow() });

    const user = await world.open(server, "#/notifications");
    const states = { Untitled: "Done", Gone: "None delivered", Later: "Scheduled" };
    for (const [title, state] of Object.entries(states)) await user.sees(state, user.cell(user.row(title), "State"));
    await user.sees(/\d\d:\d\d:\d\d UTC/, user.row("Later"));
    await user.audit("push");
    await user.follow(`Untitled ${untitled}`);
    await user.reads(user.stat("Sent"), "1");

    await user.follow("Push", user.find("main"));
    await user.follow("Later");
    await user.press("Cancel unsent");
    await user.answer("Cancel 4 unsent recipients?", "Cancel them");
    await user.seesResult("Cancelled 4 recipients.");
    await user.visit("#/notifications/nope");
    await user.seesHeading("Not found");
  });

  scenario("a cancelled notification says so, and offers no resend", async (world) => {
    const { server, notify } = await servePush(world, { rate_limit: "2/s", batch_size: 1, workers: 1 });
    const user = await world.open(server, `#/notifications/${await notify("Sale", tokens(2000, "malformed"))}`);
    await user.find("button", "Resend failed").waitFor();
    await user.press("Cancel unsent");
    await user.answer(/^Cancel 1,\d+ unsent recipients/, "Cancel them");
    await user.reads(user.page.locator("main .badge"), "Cancelled");
    assert.equal(await user.find("button", /Resend/).count(), 0);
  });

  scenario("a resend asks again if more have failed since it asked", async (world) => {
    const { server, notify } = await servePush(world, { rate_limit: "2/s", batch_size: 1, workers: 1 });
    const id = await notify("Sale", tokens(2000, "malformed"));
    const user = await world.open(server, `#/notifications/${id}`);
    await user.press("Resend failed");
    const question = await user.find("heading", /^Resend to/).innerText();
    await eventually(async () => (await server.get(`/v1/notifications/${id}`)).failed > question.match(/\d+/)[0]);
    await user.answer(question, /^Resend/);
    await user.sees("More have failed since you were asked.", user.find("dialog"));
  });

  scenario("older notifications are on further pages, whose old address still works", async (world) => {
    const { server, notify } = await servePush(world);
    await notify("The oldest", ["device"]);
    while (!(await server.get("/v1/notifications")).next)
      await Promise.all(times(10, () => notify("Sale", ["device"])));
    const user = await world.open(server, "#/notifications");
    await user.follow("Next page");
    await user.row("The oldest").waitFor();
    await user.follow("First page");
    await user.misses(user.row("The oldest"));
    await user.visit(`#/older/${(await server.get("/v1/notifications")).next}`);
    await user.row("The oldest").waitFor();
  });

  scenario("a link keeps the focus while rows arrive above it", async (world) => {
    const { server, notify } = await servePush(world);
    for (const title of ["First", "Second"]) await notify(title, ["device"]);
    const user = await world.open(server, "#/notifications");
    await user.tabTo(user.find("link", "Second"));
    for (const title of ["Third", "Fourth", "Fifth"]) await notify(title, ["device"]);
    await user.row("Fifth").waitFor();
    await user.page.keyboard.press("Enter");
    await user.seesHeading("Second");
  });

  scenario("a stopped server is marked within ten seconds under a notification's page", async (world) => {
    const { server, notify } = await servePush(world);
    const user = await world.open(server, `#/notifications/${await notify("Sale", ["device"])}`);
    await user.sees("Done");
    await user.page.clock.install();
    await user.page.reload();
    await user.sees("Done");
    server.signal("SIGSTOP");
    // The page's clock is stepped, so that a busy machine cannot stretch the ten seconds.
    await user.page.clock.pauseAt((await user.page.evaluate(() => Date.now())) + 1000);
    await user.page.clock.runFor(10_000);
    await user.sees(/This page: \d+ s old/, user.staleBar());
    await user.hasInView(user.staleBar());
  });
});
