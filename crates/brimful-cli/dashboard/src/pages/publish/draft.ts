// A message as it is being typed, and the request that publishes it.

import type { QueueDetail } from "../../api/fleet";
import { type Draft, bytesOf } from "../../components/BodyField";
import { parseJson, toText } from "../../lib/bytes";
import { compact } from "../../lib/url";

export interface Header {
  id: number;
  name: string;
  value: string;
}

export const BLANK = {
  type: "",
  key: "",
  body: { text: "{}", encoding: "text" } as Draft,
  priority: "",
  when: "now",
  delay: "",
  at: "",
  unique: "",
  idempotencyKey: "",
  headers: [] as Header[],
};

export type MessageDraft = typeof BLANK;

/** The server decodes these, and a header's name may not hold brackets. */
const encode = (text: string) => encodeURIComponent(text).replaceAll("(", "%28").replaceAll(")", "%29");

/** The server reads a key in quotes as JSON, whose escapes carry any character through a header. */
const quote = (key: string) =>
  JSON.stringify(key).replace(/[^ -~]/g, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`);

export function requestHeaders(draft: MessageDraft, idempotencyKey: string): Record<string, string> {
  const options = compact({
    "Brimful-Type": encode(draft.type),
    "Brimful-Key": encode(draft.key),
    "Brimful-Priority": draft.priority,
    "Brimful-Delay": draft.when === "delay" ? encode(draft.delay) : "",
    "Brimful-At": draft.when === "at" ? new Date(draft.at).toISOString() : "",
    "Brimful-Unique": encode(draft.unique),
    "Idempotency-Key": idempotencyKey && quote(idempotencyKey),
  });
  const own = draft.headers.map(({ name, value }) => [`Brimful-Header-${encode(name.trim())}`, encode(value)]);
  return { ...options, ...Object.fromEntries(own) };
}

function typeInBody(body: Draft, path: string) {
  let value: unknown;
  try {
    value = parseJson(toText(bytesOf(body)) ?? "");
  } catch {
    return undefined;
  }
  for (const field of path.split(".")) value = value instanceof Object ? Reflect.get(value, field) : undefined;
  return typeof value === "string" || typeof value === "number" ? `${value}` : undefined;
}

/** Why no handler would get the message, if none would. It looks for the type where a consumer does. */
export function routingWarning(draft: MessageDraft, queue: QueueDetail) {
  if (queue.routes.length === 0)
    return "No server that this one can see consumes the queue. The message may only wait.";
  const header = draft.headers.find(({ name }) => name.trim().toLowerCase() === queue.type_header);
  const type = draft.type || header?.value || typeInBody(draft.body, queue.type_field);
  const takes = (route: string) => (route.endsWith("*") ? (type ?? "").startsWith(route.slice(0, -1)) : route === type);
  if (queue.routes.some(({ name }) => takes(name))) return undefined;
  return type
    ? `No route takes the type "${type}". The message will wait for one, or become a dead letter.`
    : "No route takes a message without a type. It will become a dead letter.";
}
