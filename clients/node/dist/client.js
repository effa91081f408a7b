// Publishing, lookup, results and `once`.
import { randomUUID } from "node:crypto";
import { BrimfulError, Failed } from "./errors.js";
import { checked, Http, pathOf, pause, percentEncoded } from "./http.js";
import { decode, decodeOr, encode } from "./json.js";
import { readMessage } from "./message.js";
import { currentTrace } from "./run.js";
import { authorization, backoff, isPrintableAscii, milliseconds, serverUrls } from "./settings.js";
/** One wait for a result is short, since proxies end requests that are silent for long. */
const LONGEST_WAIT_MS = 25_000;
const TRACE_HEADERS = ["traceparent", "tracestate"];
/** Calls a server's HTTP API. */
export class Client {
    #http;
    #timeout;
    #queuesWithoutStore = new Set();
    constructor({ url, token, timeout = 30_000, retries = 6 } = {}) {
        if (!(retries >= 0))
            throw new RangeError("`retries` must be a number, and not negative");
        this.#http = new Http(serverUrls(url), authorization(token), retries);
        this.#timeout = milliseconds("timeout", timeout);
    }
    /** Publishes `body` as JSON, or as it is if it is bytes. Its retries share one idempotency key. */
    async publish(queue, type, body, options = {}) {
        const [path, headers] = [pathOf("queues", queue, "messages"), publishHeaders(type, options)];
        const plain = { method: "POST", path, timeout: this.#timeout, headers, body: bytesOf(body), isOnce: true };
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
                if (reply.status === 202)
                    this.#queuesWithoutStore.add(queue);
            }
        }
        reply ??= await this.#http.send(plain);
        const { id, duplicate = false } = decode(checked(reply));
        return { ...this.job(queue, id), duplicate };
    }
    /** The handle of a message that was published earlier. It calls no server. */
    job(queue, id) {
        const call = async (method, ...action) => {
            const path = pathOf("queues", queue, "messages", id, ...action);
            return readMessage(decode(checked(await this.#http.send({ method, path, timeout: this.#timeout }))));
        };
        return {
            queue,
            id,
            duplicate: false,
            result: (options = {}) => this.#result(queue, id, options),
            info: () => call("GET"),
            cancel: () => call("POST", "cancel"),
            runNow: () => call("POST", "run-now"),
        };
    }
    /** The key's result, which the server's creator makes from `body` if there is none. Bytes, unless it is JSON. */
    async once(name, key, body, options = {}) {
        const [path, timeout] = [pathOf("once", name, key), milliseconds("timeout", options.timeout ?? 120_000)];
        const reply = await this.#http.send({ method: "POST", path, timeout, body: bytesOf(body), signal: options.signal });
        return decodeOr(checked(reply));
    }
    async #result(queue, id, options) {
        if (typeof options !== "object")
            throw new TypeError("give `result` its options, as in `{ timeout: 60_000 }`");
        const { timeout, signal } = options;
        const endsAt = timeout === undefined ? Infinity : performance.now() + milliseconds("timeout", timeout);
        for (;;) {
            const wait = Math.ceil(Math.max(0, Math.min(endsAt - performance.now(), LONGEST_WAIT_MS)));
            const path = `${pathOf("queues", queue, "messages", id)}?wait=${wait}ms`;
            const reply = await this.#http.send({ method: "GET", path, timeout: wait + this.#timeout, signal, endsAt });
            if (reply.status === 404)
                reply.problem += ". A result is kept only if its queue has `keep_finished`";
            const message = readMessage(decode(checked(reply)));
            if (message.state === "dead" || message.state === "cancelled")
                throw new Failed(message);
            if (message.state === "done") {
                if (!message.resultCut)
                    return message.result;
                throw new BrimfulError(`the result of message ${id} was over the server's limit; \`info()\` has its start`);
            }
            if (performance.now() >= endsAt)
                throw new DOMException(`message ${id} is still ${message.state}`, "TimeoutError");
            // A server that is stopping answers without waiting.
            await pause(backoff(1), signal);
        }
    }
}
function bytesOf(body) {
    return body instanceof Uint8Array ? body : Buffer.from(encode(body));
}
function publishHeaders(type, options) {
    const { key, priority, unique, delay, at } = options;
    const values = {
        "brimful-type": type,
        "brimful-key": key,
        "brimful-priority": priority,
        "brimful-unique": unique,
        "brimful-delay": delay === undefined ? undefined : `${milliseconds("delay", delay)}ms`,
        "brimful-at": at?.toISOString(),
    };
    const own = Object.entries(options.headers ?? {}).map(([name, value]) => [name.toLowerCase(), value]);
    for (const [name, value] of own) {
        if (!TRACE_HEADERS.includes(name))
            values[`brimful-header-${percentEncoded(name)}`] = value;
    }
    const headers = {};
    for (const [name, value] of Object.entries(values)) {
        if (value !== undefined && value !== null)
            headers[name] = percentEncoded(value);
    }
    const ownTrace = own.filter(([name]) => TRACE_HEADERS.includes(name));
    for (const [name, value] of ownTrace.length > 0 ? ownTrace : Object.entries(currentTrace.getStore() ?? {})) {
        // These two are not percent-decoded. One that HTTP cannot carry is no valid trace header either.
        if (isPrintableAscii(value))
            headers[name] = value;
    }
    return headers;
}
