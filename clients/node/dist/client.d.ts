import { type Message } from "./message.js";
import { type ServerOptions } from "./settings.js";
export interface ClientOptions extends ServerOptions {
    /** How many milliseconds one request may take. The default is 30,000. */
    timeout?: number | undefined;
    /** How many more times a call is tried after a temporary failure on every server. The default is 6. */
    retries?: number | undefined;
}
export interface PublishOptions {
    key?: string | undefined;
    priority?: "high" | "normal" | "low" | undefined;
    /** In milliseconds. */
    delay?: number | undefined;
    /** It does not run before this time. */
    at?: Date | undefined;
    /** While a message with this value waits, it absorbs the publish. */
    unique?: string | undefined;
    headers?: Readonly<Record<string, string>> | undefined;
    /** By default a random one, which the call's retries share. */
    idempotencyKey?: string | undefined;
}
interface WaitOptions {
    /** In milliseconds. */
    timeout?: number | undefined;
    signal?: AbortSignal | undefined;
}
/** A published message. */
export interface Handle {
    readonly queue: string;
    readonly id: string;
    /** Whether a waiting message with the same `unique` absorbed the publish. `id` is then that message's. */
    readonly duplicate: boolean;
    /** Waits for what the handler returns. It rejects with `Failed` for a dead or cancelled message, or a `TimeoutError`. */
    result<T = unknown>(options?: WaitOptions): Promise<T>;
    /** The message as it is now, with its state and progress. */
    info(): Promise<Message>;
    /** It never runs, or its run is stopped. It rejects with status 409 if the message has finished. */
    cancel(): Promise<Message>;
    /** Ends its delay or its backoff. */
    runNow(): Promise<Message>;
}
/** Calls a server's HTTP API. */
export declare class Client {
    #private;
    constructor({ url, token, timeout, retries }?: ClientOptions);
    /** Publishes `body` as JSON, or as it is if it is bytes. Its retries share one idempotency key. */
    publish(queue: string, type: string | null, body: unknown, options?: PublishOptions): Promise<Handle>;
    /** The handle of a message that was published earlier. It calls no server. */
    job(queue: string, id: string): Handle;
    /** The key's result, which the server's creator makes from `body` if there is none. Bytes, unless it is JSON. */
    once<T = unknown>(name: string, key: string, body?: unknown, options?: WaitOptions): Promise<T>;
}
export {};
