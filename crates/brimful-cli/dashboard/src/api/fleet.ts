// What the server says of queues, servers and schedules. Times are RFC 3339, and null means "cannot tell".

import type { QueueReason } from "./messages";

export type Scope = "fleet" | "server";
export type Severity = "error" | "warning" | "notice";

export interface Overview {
  now: string;
  server: string;
  is_draining: boolean;
  servers: number;
  /** The worst first, and then the oldest. */
  findings: Finding[];
  queues: Queue[];
  once: string[];
  has_schedules: boolean;
  /** Null if push is off, or the token cannot see it. */
  push_workers: number | null;
  /** For `once` and push. */
  can: { admin: boolean; read: boolean };
}

export type FindingKind =
  | "broker"
  | "store"
  | "handler_down"
  | "handler_failing"
  | "handler_hanging"
  | "no_worker"
  | "no_server"
  | "backlog"
  | "stuck_key"
  | "limit"
  | "missed_tick"
  | "partition"
  | "unrouted"
  | "disagreement"
  | "lost"
  | "trim_held"
  | "paused"
  | "dead_letters";

export interface Finding {
  kind: FindingKind;
  severity: Severity;
  queue: string;
  route: string | null;
  since: string | null;
  text: string;
  /** The handler's or the broker's own error. */
  reason: string | null;
  remedy: string;
  message: string | null;
  schedule: string | null;
}

export interface Queue {
  name: string;
  group: string;
  broker: string;
  is_push: boolean;
  ready: number | null;
  blocked: number | null;
  held: number | null;
  delayed: number | null;
  in_flight: number | null;
  dead: number | null;
  oldest_age_seconds: number | null;
  error: string | null;
  holds: { route: string | null; by: "breaker" | "limit"; count: number }[];
  depths_age_seconds: number;
  paused: boolean | null;
  /** What the figures below cover. The depths above are the broker's, so they always cover every server. */
  scope: Scope;
  store_error: string | null;
  servers: number;
  concurrency: number;
  running: number;
  workers: number;
  handled_per_second: number;
  failed_per_second: number;
  drain_seconds: number | null;
  trend: (number | null)[];
  can: { publish: boolean; admin: boolean };
  has: Record<"tracking" | "causes" | "corrections" | "priorities" | "metadata" | "idempotency", boolean>;
}

export interface QueueDetail extends Queue {
  findings: Finding[];
  routes: { name: string; servers: number; running: number; at_limit: boolean; workers: number | null }[];
  type_header: string;
  type_field: string;
  longest_running: {
    server: string;
    id: string;
    type: string | null;
    key: string | null;
    attempt: number;
    seconds: number;
  }[];
}

export type Measure = "handled" | "failed" | "handler_seconds" | "busy" | "ready";

export interface History extends Record<Measure, (number | null)[]> {
  scope: Scope;
  start: string;
  step_seconds: number;
}

export interface Worker {
  name: string;
  version: string | null;
  routes: string[];
  credit: number;
  running: number;
}

export interface Load {
  concurrency: number;
  running: number;
  handled_per_second: number;
  failed_per_second: number;
}

export interface Server {
  id: string;
  name: string;
  version: string;
  started_at: string;
  seen_at: string;
  draining: boolean;
  queues: (Load & { name: string; group: string; workers: Worker[] })[];
}

export interface Servers {
  servers: Server[];
  disagreements: { queue: string; group: string; setting: string; values: { value: string; servers: string[] }[] }[];
  local_queues: QueueReason[];
}

export interface Schedule {
  name: string;
  queue: string;
  timing: string;
  type: string | null;
  last_at: string | null;
  next_at: string | null;
  missed_at: string | null;
  error: string | null;
}
