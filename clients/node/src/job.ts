/** The message that a handler was called for. In a test, make one with `FakeJob` from "brimful/testing". */
export interface Job {
  /** The same on every attempt. */
  readonly id: string;
  readonly type: string | null;
  readonly key: string | null;
  /** From 1. */
  readonly attempt: number;
  readonly headers: Readonly<Record<string, string>>;
  /** Higher for each later run of this message, even one with the same attempt. */
  readonly run: number;
  /** When this run times out, as `Date.now()` counts. */
  readonly deadline: number;
  /** The run's `traceparent` and `tracestate`, if it has them. */
  readonly trace: Readonly<Record<string, string>>;
  /** Aborts when the handler should stop. From then on, what it returns or throws is ignored. */
  readonly signal: AbortSignal;
  /** Shows any JSON of up to 4 KiB with the message. It never waits, and only the latest value is kept. */
  progress(value: unknown): void;
}
