// From what a handler throws to the failure that the server is told of.

import { inspect, types } from "node:util";

import { Permanent, RetryAfter, Unavailable } from "./errors.js";
import { type Failure, MAX_REASON_BYTES } from "./protocol.js";

/** Leaves most of a reason to the stack. */
const MAX_SUMMARY_BYTES = 1024;
/** A chain of causes can be circular. */
const MAX_CAUSES = 8;
/** The server's longest wait is 3,650 days. */
const LONGEST_WAIT_MS = 3650 * 86_400_000;
const OWN_FOLDER = new URL(".", import.meta.url).href;

/** No retry can mend it, so the message becomes a dead letter. */
export class InvalidBody extends Permanent {
  override name = "InvalidBody";
}

export function isError(value: unknown): value is Error {
  return value instanceof Error || types.isNativeError(value);
}

export function failureOf(error: unknown): Failure {
  const reason = reasonOf(error);
  if (error instanceof Permanent) return { kind: "permanent", reason };
  if (error instanceof RetryAfter || error instanceof Unavailable) {
    const wait_ms = error.wait && Math.min(error.wait, LONGEST_WAIT_MS);
    return { kind: error instanceof RetryAfter ? "retry" : "unavailable", reason, wait_ms };
  }
  return { kind: "retry", reason };
}

/**
 * Laid out as Python's tracebacks are: causes first, and the innermost frame last. So it can be shortened from the top,
 * and ends in `Name: message`, by which the server groups dead letters.
 */
function reasonOf(thrown: unknown): string {
  const lines: string[] = [];
  try {
    for (let error = thrown, count = 0; count < MAX_CAUSES; count++) {
      lines.push(summary(error), ...frames(error));
      error = isError(error) ? error.cause : undefined;
      if (error === undefined) break;
      lines.push("That was the cause of:");
    }
  } catch {
    lines.push("Error: what was thrown cannot be shown");
  }
  let room = MAX_REASON_BYTES;
  const kept = lines.filter((line) => (room -= Buffer.byteLength(line) + 1) >= 0);
  return kept.reverse().join("\n").toWellFormed();
}

function summary(error: unknown): string {
  const text = isError(error) ? `${nameOf(error)}: ${error.message}` : `Thrown: ${inspect(error)}`;
  const bytes = Buffer.from(text.replace(/\s+/g, " ").trim());
  return bytes.length > MAX_SUMMARY_BYTES ? `${bytes.toString("utf8", 0, MAX_SUMMARY_BYTES)}…` : bytes.toString();
}

/** A subclass that sets no name is known by its class. */
function nameOf(error: Error): string {
  return error.name === "Error" ? error.constructor.name || error.name : error.name;
}

function frames(error: unknown): string[] {
  if (!isError(error) || error instanceof InvalidBody) return [];
  return (error.stack ?? "").split("\n").filter((line) => /^\s+at /.test(line) && !line.includes(OWN_FOLDER));
}
