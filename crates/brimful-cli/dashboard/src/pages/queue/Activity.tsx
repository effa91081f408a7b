import type { Queue } from "../../api/fleet";
import { Charts } from "../../charts/Charts";
import { Callout } from "../../components/Callout";
import { Panel } from "../../components/Panel";
import { Gist } from "../../components/Reason";
import { Figure, Stat, Stats } from "../../components/Stats";
import { queueLink } from "../../lib/address";
import { formatDuration, formatNumber } from "../../lib/format";

export const scopeNote = ({ scope }: Queue) => (scope === "fleet" ? "All servers together" : "This server only");

function readyNote({ blocked, held, drain_seconds: drain }: Queue) {
  const parts = [
    blocked && `${formatNumber(blocked)} blocked`,
    held && `${formatNumber(held)} held`,
    drain && drain >= 1 && `${formatDuration(drain)} to drain`,
  ];
  return parts.filter(Boolean).join(", ");
}

const LocalScope = ({ queue }: { queue: Queue }) => (
  <Callout>
    Rates, runs and charts are this server's alone. The depths are the broker's.{" "}
    {queue.store_error ? (
      <>
        The store failed: <Gist text={queue.store_error} />
      </>
    ) : (
      <>
        To count every server, give them all one <code>store</code>.
      </>
    )}
  </Callout>
);

export function Activity({ queue }: { queue: Queue }) {
  const listOf = (state: string) =>
    !queue.is_push && queue.has.tracking && queueLink(queue.name, "messages", { state });
  return (
    <Panel title="Activity" note={scopeNote(queue)}>
      {queue.scope === "server" && <LocalScope queue={queue} />}
      <Stats>
        <Stat label="Handled/s">
          <Figure value={queue.handled_per_second} />
        </Stat>
        <Stat label="Failed/s">
          <Figure value={queue.failed_per_second} tone="bad" />
        </Stat>
        <Stat label="Running" note={`of ${formatNumber(queue.concurrency)} slots`}>
          <Figure value={queue.running} href={listOf("running")} />
        </Stat>
        <Stat label="Ready" note={readyNote(queue)}>
          <Figure value={queue.ready} />
        </Stat>
        <Stat label="Delayed">
          <Figure value={queue.delayed} href={listOf("delayed")} />
        </Stat>
        <Stat label="In flight">
          <Figure value={queue.in_flight} />
        </Stat>
        <Stat label="Oldest">{formatDuration(queue.oldest_age_seconds)}</Stat>
      </Stats>
      <Charts queue={queue.name} />
    </Panel>
  );
}
