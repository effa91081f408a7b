import type { Finding, FindingKind, Queue, Severity } from "../api/fleet";
import type { Status, Tone } from "../components/Badge";

export const SEVERITY_TONES: Record<Severity, Tone> = { error: "bad", warning: "warn", notice: "plain" };

const LABELS: Record<FindingKind, string> = {
  broker: "Broker not answering",
  store: "Store not answering",
  handler_down: "Handler down",
  handler_failing: "Handler failing",
  handler_hanging: "Handler hanging",
  no_worker: "No worker",
  no_server: "No server",
  backlog: "Backlog",
  stuck_key: "Key stuck",
  limit: "At a limit",
  missed_tick: "Tick missed",
  partition: "Partition paused",
  unrouted: "No route",
  disagreement: "Servers disagree",
  lost: "Messages lost",
  trim_held: "Trimming held back",
  paused: "Paused",
  dead_letters: "Dead letters",
};

export const isTrouble = (finding: Finding) => finding.severity !== "notice";

export function statusOf({ kind, severity }: Finding, queue?: Queue): Status {
  const label = queue?.is_push ? LABELS[kind].replace("Handler", "FCM") : LABELS[kind];
  return { tone: SEVERITY_TONES[severity], label };
}

/** `findings` are the queue's own, the worst first. */
export function queueStatus(queue: Queue, findings: Finding[]): Status {
  const trouble = findings.find(isTrouble);
  if (trouble) return statusOf(trouble, queue);
  if (queue.paused) return { tone: "warn", label: "Paused" };
  if (queue.servers === 0) return { tone: "plain", label: "No consumer seen" };
  // A finding takes some seconds to be sure, and until then the queue must not look well.
  if (queue.failed_per_second > queue.handled_per_second) return { tone: "warn", label: "Some failing" };
  if (queue.handled_per_second > 0 || queue.running > 0) return { tone: "good", label: "Working" };
  return { tone: "plain", label: queue.ready ? "Waiting" : "Idle" };
}
