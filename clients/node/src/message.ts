/** A message at one moment. `body` and `result` are decoded if they are JSON, and are otherwise bytes. */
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

/** The API's JSON. */
interface Shown extends Omit<Message, "publishedAt" | "dueAt" | "finishedAt" | "lastError" | "resultCut"> {
  published_at?: string | null;
  due_at?: string | null;
  finished_at?: string | null;
  last_error?: string | null;
  body_base64?: string | null;
  result_base64?: string | null;
  result_cut?: boolean;
}

export function readMessage(json: unknown): Message {
  const shown = json as Shown;
  const time = (text: string | null | undefined) => (text ? new Date(text) : null);
  const bytes = (text: string | null | undefined) => (typeof text === "string" ? Buffer.from(text, "base64") : null);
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
    result: bytes(shown.result_base64) ?? shown.result ?? null,
    resultCut: shown.result_cut ?? false,
  };
}
