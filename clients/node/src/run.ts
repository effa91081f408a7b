// One call of a handler, for one message or a batch, and the jobs that the handler gets.

import { AsyncLocalStorage } from "node:async_hooks";

import type { Job } from "./job.js";
import { encode } from "./json.js";
import { MAX_PROGRESS_BYTES, type MessageHead, type RunHead } from "./protocol.js";

/** The trace headers of the running handler, which whatever it publishes carries on. */
export const currentTrace = new AsyncLocalStorage<Record<string, string>>();

export function encodeProgress(value: unknown): string {
  const text = encode(value);
  const bytes = Buffer.byteLength(text);
  if (bytes > MAX_PROGRESS_BYTES) {
    throw new RangeError(`the progress takes ${bytes} bytes as JSON, and the limit is ${MAX_PROGRESS_BYTES}`);
  }
  return text;
}

export class Run {
  /** Why it was cancelled, if it was. */
  cancellation: DOMException | undefined;
  /** The latest that has not been sent, by index. */
  progress: Map<number, string> | undefined;
  // It is made only if the handler asks, since it costs more than all the rest of a run.
  #controller: AbortController | undefined;

  constructor(
    readonly head: RunHead,
    readonly bodies: Buffer[],
    readonly onProgress: () => void,
  ) {}

  get signal(): AbortSignal {
    this.#controller ??= new AbortController();
    if (this.cancellation) this.#controller.abort(this.cancellation);
    return this.#controller.signal;
  }

  cancel(why: string): void {
    this.cancellation ??= new DOMException(why, "AbortError");
    this.#controller?.abort(this.cancellation);
  }

  takeProgress(): string[] {
    const latest = [...(this.progress ?? [])];
    this.progress = undefined;
    return latest.map(([index, text]) => `{"ref":${this.head.ref},"index":${index},"progress":${text}}`);
  }
}

export class RunJob implements Job {
  readonly id: string;
  readonly type: string | null;
  readonly key: string | null;
  readonly attempt: number;
  readonly headers: Record<string, string>;
  readonly run: number;
  readonly deadline: number;
  readonly trace: Record<string, string>;
  readonly #run: Run;
  readonly #index: number;

  constructor(run: Run, index: number) {
    const message = run.head.messages[index] as MessageHead;
    this.id = message.id;
    this.type = message.type ?? null;
    this.key = message.key ?? null;
    this.attempt = message.attempt;
    this.headers = message.headers ?? {};
    this.run = run.head.run;
    this.deadline = run.head.deadline;
    this.trace = run.head.trace ?? {};
    this.#run = run;
    this.#index = index;
  }

  get signal(): AbortSignal {
    return this.#run.signal;
  }

  // A property, so that a handler can take it out of its job.
  readonly progress = (value: unknown): void => {
    (this.#run.progress ??= new Map()).set(this.#index, encodeProgress(value));
    this.#run.onProgress();
  };
}
