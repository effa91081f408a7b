// What handlers throw, and what the package throws.
import { milliseconds } from "./settings.js";
/** Throw it in a handler to make the message a dead letter at once. */
export class Permanent extends Error {
    name = "Permanent";
}
/** Throw it in a handler to retry after exactly `wait` milliseconds. It spends an attempt. */
export class RetryAfter extends Error {
    name = "RetryAfter";
    wait;
    constructor(wait, reason = `retry after ${wait}ms`, options) {
        super(reason, options);
        this.wait = milliseconds("wait", wait);
    }
}
/** Throw it in a handler if what it depends on is down. It opens the route's breaker, and spends no attempt. */
export class Unavailable extends Error {
    name = "Unavailable";
    /** How many milliseconds the message waits at least. */
    wait;
    constructor(reason, options = {}) {
        super(reason, options);
        this.wait = options.wait === undefined ? undefined : milliseconds("wait", options.wait);
    }
}
/** The server refused a request or a worker, or could not be reached. */
export class BrimfulError extends Error {
    name = "BrimfulError";
    /** The HTTP status, if there was one. */
    status;
    constructor(detail, status) {
        super(detail);
        this.status = status;
    }
}
/** The message whose result was awaited is dead or cancelled. */
export class Failed extends Error {
    name = "Failed";
    info;
    constructor(info) {
        super(`message ${info.id} is ${info.state}${info.lastError ? `: ${info.lastError}` : ""}`);
        this.info = info;
    }
}
