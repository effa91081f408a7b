import type { Finding } from "../../api/fleet";
import { type Notification, OUTCOMES } from "../../api/push";
import { Badge, type Status } from "../../components/Badge";
import { statusOf } from "../../findings/kinds";
import { useOverview } from "../../hooks/overview";
import { secondsSince } from "../../lib/clock";
import { formatNumber } from "../../lib/format";
import { percent } from "../../lib/numbers";

/** The queue that sends pushes, and what is wrong with it. */
export function useSender() {
  const { queues, findings } = useOverview();
  const sender = queues.find((queue) => queue.is_push);
  return { sender, findings: findings.filter(({ queue }) => queue === sender?.name) };
}

export const titleOf = ({ title, id }: Notification) => (title?.trim() ? title : `Untitled ${id}`);

function ownStatus({ is_cancelled, pending, sent, failed, send_at }: Notification): Status | undefined {
  if (is_cancelled) return { tone: "plain", label: "Cancelled" };
  if (pending > 0) return secondsSince(send_at) < 0 ? { tone: "plain", label: "Scheduled" } : undefined;
  if (sent === 0) return { tone: "bad", label: "None delivered" };
  return failed > 0 ? { tone: "warn", label: "Some failed" } : { tone: "good", label: "Done" };
}

const stopsSending = ({ kind, severity }: Finding) => severity === "error" || kind === "handler_failing";

export function NotificationBadge({ notification }: { notification: Notification }) {
  const { sender, findings } = useSender();
  const outage = findings.find(stopsSending);
  const sending: Status = outage ? statusOf(outage, sender) : { tone: "good", label: "Sending" };
  return <Badge {...(ownStatus(notification) ?? sending)} />;
}

export function ProgressBar({ notification }: { notification: Notification }) {
  const label = `${formatNumber(notification.sent)} of ${formatNumber(notification.recipients)} sent`;
  return (
    <span class="track progress" role="img" aria-label={label} title={label}>
      {OUTCOMES.map((outcome) => (
        <span
          key={outcome}
          class={outcome}
          style={{ width: percent(notification[outcome] / notification.recipients) }}
        />
      ))}
    </span>
  );
}
