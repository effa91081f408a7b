import { capitalize } from "../lib/format";
import { session } from "./session";

const READ_TIMEOUT_MS = 30_000;
/** Redriving a million dead letters takes a while. */
const ACTION_TIMEOUT_MS = 120_000;

export class ApiError extends Error {
  /** `status` is missing if there was no answer. */
  constructor(
    message: string,
    readonly status?: number,
  ) {
    super(message);
  }

  /** A refusal is a true answer, such as "not found". Anything else is a failure to find out. */
  get isRefusal() {
    return this.status !== undefined && this.status >= 400 && this.status < 500;
  }
}

export interface Options {
  method?: "GET" | "POST" | "DELETE";
  body?: BodyInit;
  headers?: Record<string, string>;
  timeout?: number;
  signal?: AbortSignal;
  token?: string;
}

/** The URL is relative, so that the dashboard also works behind a proxy that adds a path prefix. */
export async function requestBytes(url: string, options: Options = {}): Promise<Uint8Array> {
  const { method = "GET", body, headers, signal, token = session.get().token } = options;
  // The browser would resolve such a segment, and ask for something else.
  if (/\/\.\.?(\/|\?|$)/.test(url)) throw new ApiError('A browser cannot ask for the name "." or "..".', 400);
  const timeout = AbortSignal.timeout(options.timeout ?? (method === "GET" ? READ_TIMEOUT_MS : ACTION_TIMEOUT_MS));
  let response, bytes;
  try {
    response = await fetch(url, {
      method,
      body,
      headers: token ? { ...headers, Authorization: `Bearer ${token}` } : headers,
      signal: signal ? AbortSignal.any([signal, timeout]) : timeout,
    });
    bytes = new Uint8Array(await response.arrayBuffer());
  } catch {
    throw new ApiError(`The server does not answer.${method === "GET" ? "" : " The action may still have happened."}`);
  }
  if (response.ok) return bytes;
  const detail = parse<{ detail?: string }>(bytes)?.detail;
  throw new ApiError(detail ? asSentence(detail) : `The server answered ${response.status}.`, response.status);
}

export async function request<T>(url: string, options?: Options): Promise<T> {
  const reply = parse<T>(await requestBytes(url, options));
  if (reply === undefined) throw new ApiError("The answer is not JSON. A proxy may be in the way.");
  return reply;
}

export const post = <T>(url: string, body?: BodyInit, headers?: Options["headers"]) =>
  request<T>(url, { method: "POST", body, headers });

export const messageOf = (error: unknown) => (error instanceof Error ? error.message : String(error));

function parse<T>(bytes: Uint8Array): T | undefined {
  try {
    return JSON.parse(new TextDecoder().decode(bytes));
  } catch {
    return undefined;
  }
}

const asSentence = (text: string) => capitalize(text) + (text.endsWith(".") ? "" : ".");
