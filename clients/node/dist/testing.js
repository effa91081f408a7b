import { encodeProgress } from "./run.js";
const DEFAULT_TIMEOUT_MS = 300_000;
/** A job that belongs to no server. A handler is a plain function, so a test calls it with one of these. */
export class FakeJob {
    id;
    type;
    key;
    attempt;
    headers;
    run = Date.now() * 1000;
    deadline = Date.now() + DEFAULT_TIMEOUT_MS;
    trace = {};
    /** Each value that was given to `progress`, as it would come back from the server. */
    reported = [];
    #controller = new AbortController();
    signal = this.#controller.signal;
    constructor(fields = {}) {
        this.id = fields.id ?? "test";
        this.type = fields.type ?? null;
        this.key = fields.key ?? null;
        this.attempt = fields.attempt ?? 1;
        this.headers = fields.headers ?? {};
    }
    progress = (value) => {
        this.reported.push(JSON.parse(encodeProgress(value)));
    };
    /** Aborts `signal`. */
    cancel() {
        this.#controller.abort();
    }
}
