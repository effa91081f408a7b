// What the server says of messages and dead letters.

export const MESSAGE_STATES = ["ready", "delayed", "blocked", "held", "running", "done", "cancelled", "dead"] as const;
export type MessageState = (typeof MESSAGE_STATES)[number];

/** Asks for bodies byte for byte, since `JSON.parse` would round numbers, and drop or move keys. */
export const EXACT_BODIES = { bodies: "base64" };

export interface Identity {
  id: string;
  type: string | null;
  key: string | null;
}

export interface Content {
  headers: Record<string, string>;
  body_base64: string;
}

export interface Message extends Identity, Content {
  priority: string;
  state: MessageState;
  attempts: number;
  published_at: string | null;
  due_at: string | null;
  finished_at: string | null;
  waits_for: { kind: string; text: string; behind?: string } | null;
  last_error: string | null;
  progress_base64?: string | null;
  result_base64?: string | null;
  result_cut: boolean;
}

export interface DeadLetter extends Identity, Content {
  reason: string;
  attempts: number;
  died_at: string | null;
}

export interface MessagePage<T> {
  messages: T[];
  next: string | null;
}

export interface Cause {
  id: string;
  type: string | null;
  pattern: string;
  count: number;
  example: string;
  first_at: string | null;
  last_at: string | null;
}

export interface DeadCount {
  count: number;
  before: string | null;
}

export interface Keys {
  scanned: number;
  is_complete: boolean;
  keys: {
    key: string;
    waiting: number;
    first: Pick<Message, "id" | "state" | "attempts" | "last_error" | "due_at"> & { waits_for: string | null };
  }[];
}

export interface Search {
  matches: (Identity & Pick<Message, "state" | "attempts" | "published_at"> & { queue: string })[];
  more: string[];
  unsearched: QueueReason[];
}

export interface QueueReason {
  queue: string;
  reason: string;
}
