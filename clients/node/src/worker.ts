import { hostname } from "node:os";

import type { Handler } from "./handler.js";
import type { Job } from "./job.js";
import { CLIENT, MAX_CREDIT } from "./protocol.js";
import type { Schema } from "./schema.js";
import { Session, type SessionOptions } from "./session.js";
import { authorization, milliseconds, type ServerOptions, serverUrls } from "./settings.js";

const STOP_SIGNALS = ["SIGTERM", "SIGINT"] as const;

export interface WorkerOptions extends ServerOptions {
  /** How many handlers run at once. The default is 8. */
  concurrency?: number | undefined;
  /** How many milliseconds a drain waits for handlers. The default is 25,000. */
  shutdownTimeout?: number | undefined;
  /** By default, it writes to standard error. */
  logger?: { info(text: string): void; warn(text: string): void } | undefined;
}

interface BodyOptions<T> {
  /** A Standard Schema, such as one of Zod's. A body that it refuses becomes a dead letter. */
  schema?: Schema<T> | undefined;
  /** Gives the handler the body's bytes, in place of its decoded JSON. */
  raw?: boolean | undefined;
}

type BatchOutcome = void | readonly unknown[];

function log(text: string): void {
  console.error("%s brimful: %s", new Date().toISOString(), text);
}

/** Handles the messages of one queue's `worker: true` routes. */
export class Worker {
  readonly #queue: string;
  readonly #urls: string[];
  readonly #headers: Record<string, string>;
  readonly #options: SessionOptions;
  readonly #handlers = new Map<string, Handler>();
  #session: Session | undefined;

  constructor(queue: string, options: WorkerOptions = {}) {
    const { concurrency = 8, shutdownTimeout = 25_000, logger = { info: log, warn: log } } = options;
    if (!Number.isInteger(concurrency) || concurrency < 1 || concurrency > MAX_CREDIT) {
      throw new RangeError(`\`concurrency\` must be a whole number from 1 to ${MAX_CREDIT}`);
    }
    this.#queue = queue;
    this.#urls = serverUrls(options.url);
    this.#headers = authorization(options.token);
    this.#options = { concurrency, shutdownTimeout: milliseconds("shutdownTimeout", shutdownTimeout), logger };
  }

  /** Sets the handler of a route. What it returns is the message's result, and if it throws, the message is retried. */
  on<T = unknown>(route: string, handler: (body: T, job: Job) => unknown, options?: BodyOptions<T>): this {
    return this.#add(route, { ...options, call: handler as Handler["call"], isBatch: false });
  }

  /**
   * Sets a handler that takes many messages at once. The route's `batch` sets their number. It returns nothing, or an
   * array with a result or an error for each body.
   */
  onBatch<T = unknown>(
    route: string,
    handler: (bodies: T[], jobs: Job[]) => BatchOutcome | Promise<BatchOutcome>,
    options?: BodyOptions<T>,
  ): this {
    return this.#add(route, { ...options, call: handler as Handler["call"], isBatch: true });
  }

  #add(route: string, handler: Handler): this {
    if (typeof route !== "string" || typeof handler.call !== "function") {
      throw new TypeError('give a route and a function, as in `.on("Export", handler)`');
    }
    if (this.#session) throw new Error("the worker is running; add its handlers before it starts");
    if (this.#handlers.has(route)) throw new Error(`route ${JSON.stringify(route)} has two handlers; keep one`);
    this.#handlers.set(route, handler);
    return this;
  }

  /**
   * Works until SIGTERM, Ctrl-C or `stop`, and then drains. A second signal ends the drain at once. With
   * `signals: false` it leaves signals to the caller.
   *
   * It rejects with `BrimfulError` if every server refuses the worker at the start, as for a wrong token or queue.
   */
  async run({ signals = true }: { signals?: boolean } = {}): Promise<void> {
    if (this.#session) throw new Error("the worker is already running");
    if (this.#handlers.size === 0) throw new Error('the worker has no handler; add one with `.on("Type", handler)`');
    const routes = [...this.#handlers].map(([name, { isBatch }]) => ({ name, batch: isBatch }));
    const settings = {
      urls: this.#urls,
      path: `/v1/workers?${new URLSearchParams({ queue: this.#queue, version: "1" })}`,
      headers: this.#headers,
      hello: { name: `${hostname()}-${process.pid}`, version: CLIENT, routes },
    };
    const session = (this.#session = new Session(this.#handlers, settings, this.#options));
    let count = 0;
    const onSignal = () => session.stop(++count > 1);
    if (signals) for (const signal of STOP_SIGNALS) process.on(signal, onSignal);
    try {
      await session.serve();
    } finally {
      for (const signal of STOP_SIGNALS) process.off(signal, onSignal);
      this.#session = undefined;
    }
  }

  /** Begins a drain, at whose end `run` resolves. */
  stop(): void {
    this.#session?.stop();
  }
}
