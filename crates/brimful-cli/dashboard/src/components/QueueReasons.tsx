import type { QueueReason } from "../api/messages";
import { formatNames } from "../lib/format";
import { Callout } from "./Callout";
import { Prose } from "./Prose";

const MOST_REASONS = 5;

/** Says which queues a view leaves out, and why. */
export function QueueReasons({ lead, reasons }: { lead: string; reasons: QueueReason[] }) {
  if (reasons.length === 0) return null;
  const groups = [...Map.groupBy(reasons, ({ reason }) => reason)];
  const names = (items: QueueReason[]) => formatNames(items.map(({ queue }) => queue));
  const rest = groups.slice(MOST_REASONS).flatMap(([, items]) => items);
  return (
    <Callout>
      {groups.slice(0, MOST_REASONS).map(([reason, items]) => (
        <p key={reason}>
          {lead} <b>{names(items)}</b>: <Prose text={reason} />
        </p>
      ))}
      {rest.length > 0 && <p>The same goes for {names(rest)}, for other reasons.</p>}
    </Callout>
  );
}
