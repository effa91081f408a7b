import { decodeOr } from "./json.js";

/** A message at one moment. `body` and `result` are decoded if they are JSON, and are otherwise text or bytes. */
export interface Message {
  id: string;
  type: string | null;
  key: string | null;
  priority: "high" | "normal" | "low";
  state: "ready" | "delayed" | "blocked" | "held" | "running" | "done" | "cancelled" | "dead";
  attempts: number;
  publishedAt: Date | null;
  dueAt: Date | null;
  finishedAt: Date | null;
  lastError: string | null;
  progress: unknown;
  headers: Record<string, string>;
  body: unknown;
  result: unknown;
  /** Whether the result was over the server's limit, so that only its start was kept. */
  resultCut: boolean;
}

type Shown = Pick<
  Message,
  "id" | "type" | "key" | "priority" | "state" | "attempts" | "progress" | "headers" | "body"
> & {
  [name in "published_at" | "due_at" | "finished_at" | "last_error" | "body_base64" | "result" | "result_base64"]?:
    string | null;
} & { result_cut?: boolean };

export function readMessage(json: unknown): Message {
  const shown = json as Shown;
  const time = (text: string | null | undefined) => (text ? new Date(text) : null);
  const bytes = (text: string | null | undefined) => (typeof text === "string" ? Buffer.from(text, "base64") : null);
  const result = shown.result ?? null;
  return {
    id: shown.id,
    type: shown.type ?? null,
    key: shown.key ?? null,
    priority: shown.priority,
    state: shown.state,
    attempts: shown.attempts,
    publishedAt: time(shown.published_at),
    dueAt: time(shown.due_at),
    finishedAt: time(shown.finished_at),
    lastError: shown.last_error ?? null,
    progress: shown.progress ?? null,
    headers: shown.headers ?? {},
    body: bytes(shown.body_base64) ?? shown.body ?? null,
    result: bytes(shown.result_base64) ?? (result === null || shown.result_cut ? result : decodeOr(result)),
    resultCut: shown.result_cut ?? false,
  };
}
