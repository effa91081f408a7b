import assert from "node:assert/strict";
import { describe } from "node:test";
import { startBroker } from "./support/programs.mjs";
import { eventually } from "./support/waiting.mjs";
import { poison, scenario, times, untilDead } from "./support/world.mjs";

const awsAt = (endpoint) => ({
  AWS_ENDPOINT_URL: endpoint,
  AWS_ACCESS_KEY_ID: "dummy",
  AWS_SECRET_ACCESS_KEY: "dummy",
  AWS_REGION: "us-east-1",
  AWS_EC2_METADATA_DISABLED: "true",
  AWS_CONFIG_FILE: "/dev/null",
  AWS_SHARED_CREDENTIALS_FILE: "/dev/null",
});

/** What is alike on the brokers that cannot look messages up. It leaves three dead letters, and their page open. */
async function tryWithoutLookups({ handler, routes, serve, open }, name, broker, env) {
  const server = await serve({ queues: { orders: { broker, create: true, routes } } }, env);
  const user = await open(server, "#/queues/orders/publish");
  await user.field("Body").fill('{"by":"hand"}');
  for (const label of ["Priority", "Unique key"]) assert.equal(await user.field(label).count(), 0);
  await user.press("Publish");
  await user.seesResult("Published");
  await eventually(() => handler.handled.includes('{"by":"hand"}'));

  for (const tab of ["Messages", "Keys"]) {
    await user.follow("Summary");
    await user.row("*", user.panel("Routes")).waitFor();
    await user.follow(tab);
    await user.sees("This view does not apply to this queue.");
    await user.sees("put the queue on PostgreSQL");
  }
  await user.audit(`${name}-keys`);
  await user.submit("Find a message by id or key", "acme");
  await user.sees("Not searched in orders");

  await server.publish("orders", ...times(3, (n) => poison(n ? "no stock" : "bad address")));
  await untilDead(server, "orders", 3);
  handler.mend();
  await user.visit("#/queues/orders/dead");
  return { server, user };
}

describe("other brokers", { concurrency: true }, () => {
  scenario("on SQS, dead letters are a sample, and the other views say that they do not apply", async (world) => {
    const { url } = await startBroker(world.t, "sqs");
    const { user } = await tryWithoutLookups(world, "sqs", "sqs://", awsAt(url));
    await user.sees("Causes and filters do not apply to this queue.");
    await user.sees("A sample of 3");
    await user.row("bad address").getByRole("link").click();
    await user.sees("bad address", user.find("group", "Body"));
    assert.equal(await user.find("button", "Correct the body").count(), 0);
    await user.sees(/The sample: \d+ s old/, user.staleBar());
    await user.audit("sqs-dead-letters");
    await user.press("Sample again");
    await user.misses(user.staleBar());

    await user.press("Redrive the sample");
    await user.answer("Redrive 3 dead letters of orders?", "Redrive 3");
    await user.seesResult("Redrove 3 dead letters.");
    await eventually(() => world.handler.handled.length === 4);
  });

  scenario("on Kafka, a cause is redriven, and the other views say that they do not apply", async (world) => {
    const { url } = await startBroker(world.t, "kafka");
    const { server, user } = await tryWithoutLookups(world, "kafka", url);
    await user.press(/^Redrive/, user.row("no stock", user.panel("Causes")));
    await user.answer("Redrive 2 dead letters of orders?", "Redrive 2");
    await user.seesResult("Redrove 2 dead letters.");
    await eventually(() => world.handler.handled.length === 3);
    await untilDead(server, "orders", 1);
    await user.follow("Brimful");
    await user.reads(user.cell(user.row("orders", user.panel("Queues")), "Dead"), "1");
  });
});
