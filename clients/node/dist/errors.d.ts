import type { Message } from "./message.js";
/** Throw it in a handler to make the message a dead letter at once. */
export declare class Permanent extends Error {
    name: string;
}
/** Throw it in a handler to retry after exactly `wait` milliseconds. It spends an attempt. */
export declare class RetryAfter extends Error {
    name: string;
    readonly wait: number;
    constructor(wait: number, reason?: string, options?: ErrorOptions);
}
/** Throw it in a handler if what it depends on is down. It opens the route's breaker, and spends no attempt. */
export declare class Unavailable extends Error {
    name: string;
    /** How many milliseconds the message waits at least. */
    readonly wait: number | undefined;
    constructor(reason?: string, options?: ErrorOptions & {
        wait?: number | undefined;
    });
}
/** The server refused a request or a worker, or could not be reached. */
export declare class BrimfulError extends Error {
    name: string;
    /** The HTTP status, if there was one. */
    readonly status: number | undefined;
    constructor(detail: string, status?: number);
}
/** The message whose result was awaited is dead or cancelled. */
export declare class Failed extends Error {
    name: string;
    readonly info: Message;
    constructor(info: Message);
}
