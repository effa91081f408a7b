// What handlers throw, and what the package throws.

import type { Message } from "./message.js";
import { milliseconds } from "./settings.js";

/** Throw it in a handler to make the message a dead letter at once. */
export class Permanent extends Error {
  override name = "Permanent";
}

/** Throw it in a handler to retry after exactly `wait` milliseconds. It spends an attempt. */
export class RetryAfter extends Error {
  override name = "RetryAfter";
  readonly wait: number;

  constructor(wait: number, reason = `retry after ${wait}ms`, options?: ErrorOptions) {
    super(reason, options);
    this.wait = milliseconds("wait", wait);
  }
}

/** Throw it in a handler if what it depends on is down. It opens the route's breaker, and spends no attempt. */
export class Unavailable extends Error {
  override name = "Unavailable";
  /** How many milliseconds the message waits at least. */
  readonly wait: number | undefined;

  constructor(reason?: string, options: ErrorOptions & { wait?: number | undefined } = {}) {
    super(reason, options);
    this.wait = options.wait === undefined ? undefined : milliseconds("wait", options.wait);
  }
}

/** The server refused a request or a worker, or could not be reached. */
export class BrimfulError extends Error {
  override name = "BrimfulError";
  /** The HTTP status, if there was one. */
  readonly status: number | undefined;

  constructor(detail: string, status?: number) {
    super(detail);
    this.status = status;
  }
}

/** The message whose result was awaited is dead or cancelled. */
export class Failed extends Error {
  override name = "Failed";
  readonly info: Message;

  constructor(info: Message) {
    super(`message ${info.id} is ${info.state}${info.lastError ? `: ${info.lastError}` : ""}`);
    this.info = info;
  }
}
