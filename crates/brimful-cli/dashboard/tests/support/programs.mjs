// The programs that cargo has built. Each ends with the test that started it.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { join, resolve } from "node:path";
import { createInterface } from "node:readline";

const FOLDER = join(process.env.CARGO_TARGET_DIR ?? resolve(import.meta.dirname, "../../../../../target"), "debug");

/** Gives the process, and the first match of `pattern` in what it prints. */
export async function launch(name, args, pattern, options) {
  const child = spawn(join(FOLDER, name), args, options);
  const printed = [];
  const [, found] = await new Promise((done, fail) => {
    for (const stream of [child.stdout, child.stderr]) {
      createInterface(stream).on("line", (line) =>
        pattern.test(line) ? done(pattern.exec(line)) : printed.push(line),
      );
    }
    child.on("error", fail);
    child.on("close", () => fail(new Error(`${name} ended before it was ready:\n${printed.join("\n")}`)));
  });
  return { child, found };
}

/** Calls `stop` unless the process has ended, and waits until it has. */
export async function end(child, stop) {
  if (child.exitCode !== null || child.signalCode !== null) return;
  const ended = once(child, "exit");
  stop();
  await ended;
}

/** Starts one of the testbed's programs, which print their URL and serve until their input ends. */
async function startService(t, name, args) {
  const { child, found: url } = await launch(name, args, /^(\w+:\/\/\S+)$/);
  const stop = () => end(child, () => child.stdin.end());
  t.after(stop);
  return { url, stop };
}

/** `kind` is redis, sqs or kafka. */
export const startBroker = (t, kind) => startService(t, "test-broker", [kind]);

export const startFcm = (t, keyFile) => startService(t, "fcm-stand-in", [keyFile]);
