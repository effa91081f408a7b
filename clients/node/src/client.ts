// Publishing, lookup, results and `once`.

import { randomUUID } from "node:crypto";

import { BrimfulError, Failed } from "./errors.js";
import { checked, Http, pathOf, pause, percentEncoded, type Request } from "./http.js";
import { decode, decodeOr, encode } from "./json.js";
import { type Message, readMessage } from "./message.js";
import { currentTrace } from "./run.js";
import { authorization, backoff, isPrintableAscii, milliseconds, type ServerOptions, serverUrls } from "./settings.js";

/** One wait for a result is short, since proxies end requests that are silent for long. */
const LONGEST_WAIT_MS = 25_000;
const TRACE_HEADERS = ["traceparent", "tracestate"];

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
export class Client {
  readonly #http: Http;
  readonly #timeout: number;
  readonly #queuesWithoutStore = new Set<string>();

  constructor({ url, token, timeout = 30_000, retries = 6 }: ClientOptions = {}) {
    if (!(retries >= 0)) throw new RangeError("`retries` must be a number, and not negative");
    this.#http = new Http(serverUrls(url), authorization(token), retries);
    this.#timeout = milliseconds("timeout", timeout);
  }

  /** Publishes `body` as JSON, or as it is if it is bytes. Its retries share one idempotency key. */
  async publish(queue: string, type: string | null, body: unknown, options: PublishOptions = {}): Promise<Handle> {
    const [path, headers] = [pathOf("queues", queue, "messages"), publishHeaders(type, options)];
    const plain: Request = { method: "POST", path, timeout: this.#timeout, headers, body: bytesOf(body), isOnce: true };
    const given = options.idempotencyKey;
    let reply;
    if (given !== undefined || (this.#http.retries > 0 && !this.#queuesWithoutStore.has(queue))) {
      // The key goes as a JSON string. A header carries bytes, so each of its UTF-8 becomes one character.
      const key = Buffer.from(encode(given ?? randomUUID())).toString("latin1");
      const keyed = { ...headers, "idempotency-key": key };
      reply = await this.#http.send({ ...plain, headers: keyed, isOnce: false, retriesOn: 409 });
      // A queue with no store refuses a key, and has then published nothing.
      if (reply.status === 422 && given === undefined) {
        reply = await this.#http.send(plain);
        if (reply.status === 202) this.#queuesWithoutStore.add(queue);
      }
    }
    reply ??= await this.#http.send(plain);
    const { id, duplicate = false } = decode(checked(reply)) as { id: string; duplicate?: boolean };
    return { ...this.job(queue, id), duplicate };
  }

  /** The handle of a message that was published earlier. It calls no server. */
  job(queue: string, id: string): Handle {
    const call = async (method: Request["method"], ...action: string[]) => {
      const path = pathOf("queues", queue, "messages", id, ...action);
      return readMessage(decode(checked(await this.#http.send({ method, path, timeout: this.#timeout }))));
    };
    return {
      queue,
      id,
      duplicate: false,
      result: <T>(options: WaitOptions = {}) => this.#result(queue, id, options) as Promise<T>,
      info: () => call("GET"),
      cancel: () => call("POST", "cancel"),
      runNow: () => call("POST", "run-now"),
    };
  }

  /** The key's result, which the server's creator makes from `body` if there is none. Bytes, unless it is JSON. */
  async once<T = unknown>(name: string, key: string, body?: unknown, options: WaitOptions = {}): Promise<T> {
    const [path, timeout] = [pathOf("once", name, key), milliseconds("timeout", options.timeout ?? 120_000)];
    const reply = await this.#http.send({ method: "POST", path, timeout, body: bytesOf(body), signal: options.signal });
    return decodeOr(checked(reply)) as T;
  }

  async #result(queue: string, id: string, options: WaitOptions): Promise<unknown> {
    if (typeof options !== "object") throw new TypeError("give `result` its options, as in `{ timeout: 60_000 }`");
    const { timeout, signal } = options;
    const endsAt = timeout === undefined ? Infinity : performance.now() + milliseconds("timeout", timeout);
    for (;;) {
      const wait = Math.ceil(Math.max(0, Math.min(endsAt - performance.now(), LONGEST_WAIT_MS)));
      const path = `${pathOf("queues", queue, "messages", id)}?wait=${wait}ms`;
      const reply = await this.#http.send({ method: "GET", path, timeout: wait + this.#timeout, signal, endsAt });
      if (reply.status === 404) reply.problem += ". A result is kept only if its queue has `keep_finished`";
      const message = readMessage(decode(checked(reply)));
      if (message.state === "dead" || message.state === "cancelled") throw new Failed(message);
      if (message.state === "done") {
        if (!message.resultCut) return message.result;
        throw new BrimfulError(`the result of message ${id} was over the server's limit; \`info()\` has its start`);
      }
      if (performance.now() >= endsAt)
        throw new DOMException(`message ${id} is still ${message.state}`, "TimeoutError");
      // A server that is stopping answers without waiting.
      await pause(backoff(1), signal);
    }
  }
}

function bytesOf(body: unknown): Uint8Array {
  return body instanceof Uint8Array ? body : Buffer.from(encode(body));
}

function publishHeaders(type: string | null, options: PublishOptions): Record<string, string> {
  const { key, priority, unique, delay, at } = options;
  const values: Record<string, string | null | undefined> = {
    "brimful-type": type,
    "brimful-key": key,
    "brimful-priority": priority,
    "brimful-unique": unique,
    "brimful-delay": delay === undefined ? undefined : `${milliseconds("delay", delay)}ms`,
    "brimful-at": at?.toISOString(),
  };
  const own = Object.entries(options.headers ?? {}).map(([name, value]) => [name.toLowerCase(), value] as const);
  for (const [name, value] of own) {
    if (!TRACE_HEADERS.includes(name)) values[`brimful-header-${percentEncoded(name)}`] = value;
  }
  const headers: Record<string, string> = {};
  for (const [name, value] of Object.entries(values)) {
    if (value !== undefined && value !== null) headers[name] = percentEncoded(value);
  }
  const ownTrace = own.filter(([name]) => TRACE_HEADERS.includes(name));
  for (const [name, value] of ownTrace.length > 0 ? ownTrace : Object.entries(currentTrace.getStore() ?? {})) {
    // These two are not percent-decoded. One that HTTP cannot carry is no valid trace header either.
    if (isPrintableAscii(value)) headers[name] = value;
  }
  return headers;
}
