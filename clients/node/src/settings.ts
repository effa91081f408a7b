// Options that the worker and the client share.

const DEFAULT_URL = "http://127.0.0.1:7700";
const FIRST_BACKOFF_MS = 100;
const LONGEST_BACKOFF_MS = 3000;
/** A timer that is set for longer fires at once. */
export const LONGEST_TIMER_MS = 2 ** 31 - 1;

export interface ServerOptions {
  /** One server or several. By default BRIMFUL_URL, or http://127.0.0.1:7700. */
  url?: string | readonly string[] | undefined;
  /** By default BRIMFUL_TOKEN. */
  token?: string | undefined;
}

/** Errors quote no URL, since a wrong one may hold a secret. */
export function serverUrls(given: ServerOptions["url"] = process.env.BRIMFUL_URL || DEFAULT_URL): string[] {
  const urls = (typeof given === "string" ? given.split(",") : given).map((url) => url.trim().replace(/\/+$/, ""));
  if (urls.length === 0 || !urls.every((url) => /^https?:\/\/[^@?# ]+$/.test(url) && URL.canParse(url))) {
    throw new TypeError(`\`url\` or BRIMFUL_URL must be like ${DEFAULT_URL}, with no user, password or query`);
  }
  return urls;
}

export function isPrintableAscii(text: string): boolean {
  return /^[ -~]*$/.test(text);
}

export function authorization(given = process.env.BRIMFUL_TOKEN ?? ""): Record<string, string> {
  const token = given.trim();
  if (!isPrintableAscii(token)) {
    throw new TypeError("`token` or BRIMFUL_TOKEN may have only printable ASCII characters");
  }
  return token ? { authorization: `Bearer ${token}` } : {};
}

export function milliseconds(name: string, value: number): number {
  if (!Number.isFinite(value) || value < 0) {
    throw new RangeError(`\`${name}\` must be a number of milliseconds, and not negative`);
  }
  return Math.round(value);
}

/** The pause after this many failures in a row. Jitter keeps many callers from coming back together. */
export function backoff(failures: number): number {
  return Math.min(FIRST_BACKOFF_MS * 2 ** (failures - 1), LONGEST_BACKOFF_MS) * (1 - Math.random() / 2);
}
