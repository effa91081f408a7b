import type { Job } from "./job.js";
import { encodeProgress } from "./run.js";

const DEFAULT_TIMEOUT_MS = 300_000;

/** A job that belongs to no server. A handler is a plain function, so a test calls it with one of these. */
export class FakeJob implements Job {
  readonly id: string;
  readonly type: string | null;
  readonly key: string | null;
  readonly attempt: number;
  readonly headers: Readonly<Record<string, string>>;
  readonly run: number = Date.now() * 1000;
  readonly deadline: number = Date.now() + DEFAULT_TIMEOUT_MS;
  readonly trace: Readonly<Record<string, string>> = {};
  /** Each value that was given to `progress`, as it would come back from the server. */
  readonly reported: unknown[] = [];
  readonly #controller = new AbortController();
  readonly signal: AbortSignal = this.#controller.signal;

  constructor(fields: Partial<Pick<Job, "id" | "type" | "key" | "attempt" | "headers">> = {}) {
    this.id = fields.id ?? "test";
    this.type = fields.type ?? null;
    this.key = fields.key ?? null;
    this.attempt = fields.attempt ?? 1;
    this.headers = fields.headers ?? {};
  }

  readonly progress = (value: unknown): void => {
    this.reported.push(JSON.parse(encodeProgress(value)));
  };

  /** Aborts `signal`. */
  cancel(): void {
    this.#controller.abort();
  }
}
