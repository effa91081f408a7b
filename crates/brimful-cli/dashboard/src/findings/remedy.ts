import type { Finding, Queue } from "../api/fleet";
import { link, messageLink, queueLink } from "../lib/address";

export const homeOf = (queue: Queue) => (queue.is_push ? link(["notifications"]) : queueLink(queue.name));

/** The page on which to mend a finding, or to see more of it. */
export function remedyOf(finding: Finding, queue: Queue): { label: string; href: string } {
  const home = { label: queue.is_push ? "Open push" : "Open the queue", href: homeOf(queue) };
  if (queue.is_push) return home;
  const ifTracked = (label: string, href: string) => (queue.has.tracking ? { label, href } : home);
  // A route with a star is not a type to filter by.
  const type = finding.route?.endsWith("*") ? undefined : (finding.route ?? undefined);
  const messages = (state?: string) => queueLink(queue.name, "messages", { type, state });
  const keys = ifTracked("See the keys", queueLink(queue.name, "keys"));
  const dead = { label: "See the dead letters", href: queueLink(queue.name, "dead") };
  if (finding.message) return ifTracked("Open the message", messageLink(queue.name, finding.message));

  switch (finding.kind) {
    case "handler_down":
      return ifTracked("See what waits", messages());
    case "limit":
      // A limit on keys is only a notice.
      return finding.severity === "notice" ? keys : ifTracked("See what waits", messages());
    case "handler_failing":
      // With nothing waiting to be tried again, its failures are dead letters.
      return queue.dead && !queue.delayed
        ? dead
        : ifTracked("See the failures", messages(queue.delayed ? "delayed" : ""));
    case "handler_hanging":
      return ifTracked("See what runs", messages("running"));
    case "stuck_key":
      return keys;
    case "no_worker":
    case "no_server":
    case "unrouted":
    case "disagreement":
    case "store":
      return { label: "See the servers", href: link(["servers"], { queue: queue.name }) };
    case "missed_tick":
      return { label: "See the schedules", href: link(["schedules"]) };
    case "dead_letters":
      return dead;
    default:
      return home;
  }
}
