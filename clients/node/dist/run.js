// One call of a handler, for one message or a batch, and the jobs that the handler gets.
import { AsyncLocalStorage } from "node:async_hooks";
import { encode } from "./json.js";
import { MAX_PROGRESS_BYTES } from "./protocol.js";
/** The trace headers of the running handler, which whatever it publishes carries on. */
export const currentTrace = new AsyncLocalStorage();
export function encodeProgress(value) {
    const text = encode(value);
    const bytes = Buffer.byteLength(text);
    if (bytes > MAX_PROGRESS_BYTES) {
        throw new RangeError(`the progress takes ${bytes} bytes as JSON, and the limit is ${MAX_PROGRESS_BYTES}`);
    }
    return text;
}
export class Run {
    head;
    bodies;
    onProgress;
    /** Why it was cancelled, if it was. */
    cancellation;
    /** The latest that has not been sent, by index. */
    progress;
    // It is made only if the handler asks, since it costs more than all the rest of a run.
    #controller;
    constructor(head, bodies, onProgress) {
        this.head = head;
        this.bodies = bodies;
        this.onProgress = onProgress;
    }
    get signal() {
        this.#controller ??= new AbortController();
        if (this.cancellation)
            this.#controller.abort(this.cancellation);
        return this.#controller.signal;
    }
    cancel(why) {
        this.cancellation ??= new DOMException(why, "AbortError");
        this.#controller?.abort(this.cancellation);
    }
    takeProgress() {
        const latest = [...(this.progress ?? [])];
        this.progress = undefined;
        return latest.map(([index, text]) => `{"ref":${this.head.ref},"index":${index},"progress":${text}}`);
    }
}
export class RunJob {
    id;
    type;
    key;
    attempt;
    headers;
    run;
    deadline;
    trace;
    #run;
    #index;
    constructor(run, index) {
        const message = run.head.messages[index];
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
    get signal() {
        return this.#run.signal;
    }
    // A property, so that a handler can take it out of its job.
    progress = (value) => {
        (this.#run.progress ??= new Map()).set(this.#index, encodeProgress(value));
        this.#run.onProgress();
    };
}
