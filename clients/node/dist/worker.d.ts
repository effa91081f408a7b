import type { Job } from "./job.js";
import type { Schema } from "./schema.js";
import { type ServerOptions } from "./settings.js";
export interface WorkerOptions extends ServerOptions {
    /** How many handlers run at once. The default is 8. */
    concurrency?: number | undefined;
    /** How many milliseconds a drain waits for handlers. The default is 25,000. */
    shutdownTimeout?: number | undefined;
    /** By default, it writes to standard error. */
    logger?: {
        info(text: string): void;
        warn(text: string): void;
    } | undefined;
}
interface BodyOptions<T> {
    /** A Standard Schema, such as one of Zod's. A body that it refuses becomes a dead letter. */
    schema?: Schema<T> | undefined;
    /** Gives the handler the body's bytes, in place of its decoded JSON. */
    raw?: boolean | undefined;
}
type BatchOutcome = void | readonly unknown[];
/** Handles the messages of one queue's `worker: true` routes. */
export declare class Worker {
    #private;
    constructor(queue: string, options?: WorkerOptions);
    /** Sets the handler of a route. What it returns is the message's result, and if it throws, the message is retried. */
    on<T = unknown>(route: string, handler: (body: T, job: Job) => unknown, options?: BodyOptions<T>): this;
    /**
     * Sets a handler that takes many messages at once. The route's `batch` sets their number. It returns nothing, or an
     * array with a result or an error for each body.
     */
    onBatch<T = unknown>(route: string, handler: (bodies: T[], jobs: Job[]) => BatchOutcome | Promise<BatchOutcome>, options?: BodyOptions<T>): this;
    /**
     * Works until SIGTERM, Ctrl-C or `stop`, and then drains. A second signal ends the drain at once. With
     * `signals: false` it leaves signals to the caller.
     *
     * It rejects with `BrimfulError` if every server refuses the worker at the start, as for a wrong token or queue.
     */
    run({ signals }?: {
        signals?: boolean;
    }): Promise<void>;
    /** Begins a drain, at whose end `run` resolves. */
    stop(): void;
}
export {};
