// Requests to the HTTP API, with retries over several servers.

import { setTimeout as sleep } from "node:timers/promises";

import { BrimfulError } from "./errors.js";
import { decode } from "./json.js";
import { backoff, LONGEST_TIMER_MS } from "./settings.js";

/** After one of these, nothing of the request has been sent. */
const CONNECT_ERRORS = [
  "ECONNREFUSED",
  "EHOSTUNREACH",
  "ENETUNREACH",
  "ENOTFOUND",
  "EAI_AGAIN",
  "UND_ERR_CONNECT_TIMEOUT",
];

export interface Request {
  method: "GET" | "POST";
  path: string;
  timeout: number;
  headers?: Record<string, string>;
  body?: Uint8Array;
  signal?: AbortSignal | undefined;
  /** Whether it must not be sent again once a server may have got it. */
  isOnce?: boolean;
  /** A further status that is temporary for this request. */
  retriesOn?: number;
  /** No retry begins after this `performance.now()`. */
  endsAt?: number;
}

export interface Reply {
  /** `undefined` if there was no reply. */
  status: number | undefined;
  body: Buffer;
  /** Set unless the request succeeded. */
  problem: string | undefined;
  isTemporary: boolean;
  wasSent: boolean;
}

export function checked({ status, body, problem }: Reply): Buffer {
  if (problem !== undefined) throw new BrimfulError(problem, status);
  return body;
}

export function percentEncoded(text: string): string {
  return encodeURIComponent(text).replace(/[()]/g, (mark) => `%${mark.charCodeAt(0).toString(16)}`);
}

export function pathOf(...parts: string[]): string {
  if (parts.some((part) => !part || part === "." || part === "..")) {
    throw new TypeError('a name, an id or a key in a URL cannot be empty, "." or ".."');
  }
  return `/v1/${parts.map(percentEncoded).join("/")}`;
}

export async function pause(milliseconds: number, signal: AbortSignal | undefined): Promise<void> {
  await sleep(milliseconds, undefined, { signal }).catch(() => signal?.throwIfAborted());
}

export class Http {
  /** The server that answered last. */
  #current = 0;
  readonly #urls: string[];
  readonly #headers: Record<string, string>;
  readonly retries: number;

  constructor(urls: string[], headers: Record<string, string>, retries: number) {
    this.#urls = urls;
    this.#headers = headers;
    this.retries = retries;
  }

  /** Each try goes to the next server, and each round of them is followed by a pause. */
  async send(request: Request): Promise<Reply> {
    const [first, count] = [this.#current, this.#urls.length];
    for (let tries = 1; ; tries++) {
      const server = (first + tries - 1) % count;
      const reply = await this.#try(this.#urls[server] as string, request);
      if (!reply.isTemporary && reply.status !== request.retriesOn) {
        this.#current = server;
        return reply;
      }
      if (reply.wasSent && request.isOnce) return reply;
      if (tries % count > 0) continue;
      if (tries / count > this.retries || performance.now() >= (request.endsAt ?? Infinity)) return reply;
      await pause(backoff(tries / count), request.signal);
    }
  }

  async #try(url: string, { method, path, timeout, headers, body, signal }: Request): Promise<Reply> {
    signal?.throwIfAborted();
    const controller = new AbortController();
    const abort = () => controller.abort(new Error(`it took over ${timeout}ms`));
    const init = { method, body, headers: new Headers({ ...this.#headers, ...headers }), signal: controller.signal };
    const timer = setTimeout(abort, Math.min(timeout, LONGEST_TIMER_MS));
    signal?.addEventListener("abort", abort);
    try {
      const response = await fetch(url + path, { ...init, redirect: "manual" });
      return replyOf(response, Buffer.from(await response.arrayBuffer()));
    } catch (thrown) {
      signal?.throwIfAborted();
      const { message, code = "" } = ((thrown as Error).cause ?? thrown) as NodeJS.ErrnoException;
      const remedy = "check that the server is running, and `url` or BRIMFUL_URL";
      const problem = `no answer from ${new URL(url).host}: ${message || code}; ${remedy}`;
      const wasSent = !CONNECT_ERRORS.includes(code);
      return { status: undefined, body: Buffer.alloc(0), problem, isTemporary: true, wasSent };
    } finally {
      clearTimeout(timer);
      signal?.removeEventListener("abort", abort);
    }
  }
}

function replyOf({ status, ok, headers }: Response, body: Buffer): Reply {
  const isOwn = headers.get("content-type") === "application/problem+json";
  const foreign = `HTTP ${status}, which is not Brimful's; check \`url\` or BRIMFUL_URL`;
  const problem = ok ? undefined : isOwn ? (decode(body) as { detail: string }).detail : foreign;
  // The server's own 502 and 504 are a creator's failures. Any others are a proxy's.
  const isTemporary = [408, 429, 503].includes(status) || ([502, 504].includes(status) && !isOwn);
  return { status, body, problem, isTemporary, wasSent: true };
}
