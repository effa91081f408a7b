// A running worker: it starts runs, reports on them, keeps its credit right, and drains.

import { Worker as Thread } from "node:worker_threads";

import type { ConnectionData, ConnectionSettings, FromConnection, ToConnection } from "./connection.js";
import { BrimfulError } from "./errors.js";
import { type Handler, runBatch, runSingle } from "./handler.js";
import { readFrame, type Report, reportFrames, type RunHead } from "./protocol.js";
import { currentTrace, Run } from "./run.js";
import { LONGEST_TIMER_MS } from "./settings.js";

const PROGRESS_INTERVAL_MS = 100;
/** Handlers that are cancelled at the end of a drain have this long to return. */
const LAST_GRACE_PERIOD_MS = 2000;
const CLOSE_TIMEOUT_MS = 2000;
const SLOW_CANCEL_WARNING_MS = 10_000;

export interface SessionOptions {
  concurrency: number;
  shutdownTimeout: number;
  logger: { info(text: string): void; warn(text: string): void };
}

export class Session {
  readonly #handlers: ReadonlyMap<string, Handler>;
  readonly #options: SessionOptions;
  readonly #thread: Thread;
  readonly #live = new Int32Array(new SharedArrayBuffer(Int32Array.BYTES_PER_ELEMENT));
  /** 0 while there is none. */
  #connection = 0;
  readonly #runs = new Map<number, Run>();
  /** Runs whose connection is gone. They take up credit until they return. */
  readonly #orphans = new Set<Run>();
  #credit = 0;
  #mayGetRuns = false;
  #reports: string[] = [];
  #isFlushDue = false;
  #progressTimer: NodeJS.Timeout | undefined;
  #isStopping = false;
  #mustStopNow = false;
  #hasThreadEnded = false;
  #error: Error | undefined;
  #onChange = () => {};

  constructor(handlers: ReadonlyMap<string, Handler>, settings: ConnectionSettings, options: SessionOptions) {
    this.#handlers = handlers;
    this.#options = options;
    const workerData: ConnectionData = { ...settings, live: this.#live };
    // The program's own flags, such as `--input-type`, may not suit the thread.
    this.#thread = new Thread(new URL("./connection.js", import.meta.url), { workerData, execArgv: [] });
    this.#thread.on("message", (message: FromConnection) => this.#onMessage(message));
    this.#thread.on("error", (error) => (this.#error ??= error));
    this.#thread.on("exit", () => {
      this.#hasThreadEnded = true;
      this.#onDisconnect();
      this.stop();
    });
  }

  async serve(): Promise<void> {
    await this.#until(() => this.#isStopping);
    await this.#drain();
    this.#flush();
    this.#post({ kind: "close" });
    this.#onDisconnect();
    await this.#until(() => this.#hasThreadEnded, CLOSE_TIMEOUT_MS);
    await this.#thread.terminate();
    clearTimeout(this.#progressTimer);
    if (this.#error) throw this.#error;
  }

  stop(now = false): void {
    this.#isStopping = true;
    this.#mustStopNow ||= now;
    this.#sendCredit();
    this.#onChange();
  }

  async #drain(): Promise<void> {
    const { logger, shutdownTimeout } = this.#options;
    const running = () => this.#runs.size + this.#orphans.size;
    const isOver = () => this.#mustStopNow || (running() === 0 && !this.#mayGetRuns);
    if (running() > 0) {
      logger.info(
        `draining ${running()} running handlers for up to ${shutdownTimeout / 1000}s; signal again to stop now`,
      );
    }
    await this.#until(isOver, shutdownTimeout);
    if (running() === 0) return;
    logger.warn(`interrupting ${running()} running handlers; their messages will be delivered again`);
    for (const run of this.#runs.values()) run.cancel("the worker is stopping");
    await this.#until(isOver, LAST_GRACE_PERIOD_MS);
  }

  #until(condition: () => boolean, timeout?: number): Promise<void> {
    return new Promise((resolve) => {
      const timer = timeout === undefined ? undefined : setTimeout(resolve, Math.min(timeout, LONGEST_TIMER_MS));
      this.#onChange = () => {
        if (!condition()) return;
        clearTimeout(timer);
        resolve();
      };
      this.#onChange();
    });
  }

  #onMessage(message: FromConnection): void {
    const { logger } = this.#options;
    switch (message.kind) {
      case "frame":
        return this.#onFrame(Buffer.from(message.frame));
      case "connected":
        this.#connection = message.connection;
        logger.info(`connected to ${message.url}`);
        for (const warning of message.warnings) logger.warn(warning);
        return this.#sendCredit();
      case "disconnected":
        logger.warn(`${message.cause}; cancelling ${this.#runs.size} running handlers`);
        return this.#onDisconnect();
      case "unreachable":
        return logger.warn(`${message.cause}; trying again`);
      case "refused":
        this.#error = new BrimfulError(message.cause, message.status);
        return this.stop();
    }
  }

  #onDisconnect(): void {
    const runs = [...this.#runs.values()];
    this.#runs.clear();
    this.#connection = this.#credit = 0;
    this.#mayGetRuns = false;
    this.#reports = [];
    for (const run of runs) {
      this.#orphans.add(run);
      run.cancel("the worker's connection has ended");
    }
    this.#onChange();
  }

  #onFrame(frame: Buffer): void {
    if (this.#connection === 0) return;
    const [{ runs = [], cancel = [], credit, error }, start] = readFrame(frame);
    let at = start;
    // If the event loop was blocked, the connection may have ended, and these messages have then gone elsewhere.
    for (const head of Atomics.load(this.#live, 0) === this.#connection ? runs : []) {
      this.#start(
        head,
        head.messages.map(({ size }) => frame.subarray(at, (at += size))),
      );
    }
    for (const ref of cancel) {
      const run = this.#runs.get(ref);
      if (!run) continue;
      run.cancel(Date.now() >= run.head.deadline ? "the run has timed out" : "the server has cancelled the run");
      setTimeout(() => this.#warnIfRunning(ref), SLOW_CANCEL_WARNING_MS).unref();
    }
    if (error) this.#options.logger.warn(`the server is closing the connection: ${error}`);
    if (credit === 0) {
      this.#mayGetRuns = false;
      this.#onChange();
    }
  }

  #warnIfRunning(ref: number): void {
    const run = this.#runs.get(ref);
    if (!run?.cancellation) return;
    const [route, id] = [run.head.route, run.head.messages[0]?.id].map((text) => JSON.stringify(text));
    const ago = SLOW_CANCEL_WARNING_MS / 1000;
    this.#options.logger.warn(
      `${route} was cancelled ${ago}s ago, and still holds message ${id}; have it use job.signal`,
    );
  }

  #start(head: RunHead, bodies: Buffer[]): void {
    const handler = this.#handlers.get(head.route) as Handler;
    const run = new Run(head, bodies, this.#scheduleProgress);
    const call = handler.isBatch ? runBatch : runSingle;
    this.#runs.set(head.ref, run);
    const running = head.trace ? currentTrace.run(head.trace, call, handler, run) : call(handler, run);
    void running.then((reports) => this.#finish(run, reports));
  }

  #finish(run: Run, reports: Report[]): void {
    const { ref } = run.head;
    if (!this.#orphans.delete(run)) {
      this.#runs.delete(ref);
      if (run.progress) for (const progress of run.takeProgress()) this.#reports.push(progress);
      // A handler that returns early because it was cancelled has not done its work.
      if (run.cancellation) reports = [{ ref, done: true, failure: { kind: "release" } }];
      for (const report of reports) {
        this.#reports.push(JSON.stringify(report));
        if (report.failure?.reason) this.#logFailure(run, report.index ?? 0, report.failure.reason);
      }
    }
    if (!this.#isFlushDue) {
      this.#isFlushDue = true;
      setImmediate(() => this.#flush());
    }
  }

  #logFailure({ head }: Run, index: number, reason: string): void {
    const { id, attempt } = head.messages[index] ?? {};
    const [route, message] = [head.route, id].map((text) => JSON.stringify(text));
    this.#options.logger.warn(`${route} failed on message ${message}, attempt ${attempt}:\n${reason}`);
  }

  /** Reports all the runs that have ended since the last time, in one frame. */
  #flush(): void {
    this.#isFlushDue = false;
    for (const frame of reportFrames(this.#reports.splice(0))) this.#send(frame);
    this.#sendCredit();
    this.#onChange();
  }

  readonly #scheduleProgress = (): void => {
    this.#progressTimer ??= setTimeout(() => {
      this.#progressTimer = undefined;
      const reports = [...this.#runs.values()].flatMap((run) => run.takeProgress());
      for (const frame of reportFrames(reports)) this.#send(frame);
    }, PROGRESS_INTERVAL_MS).unref();
  };

  #sendCredit(): void {
    const credit = this.#isStopping ? 0 : this.#options.concurrency - this.#orphans.size;
    if (this.#connection === 0 || credit === this.#credit) return;
    this.#credit = credit;
    this.#mayGetRuns = true;
    this.#send(JSON.stringify({ credit }));
  }

  #send(frame: string): void {
    this.#post({ kind: "frame", connection: this.#connection, frame });
  }

  #post(message: ToConnection): void {
    this.#thread.postMessage(message);
  }
}
