import type { Queue } from "../../api/fleet";
import { Charts } from "../../charts/Charts";
import { Panel } from "../../components/Panel";
import { Figure, Stat, Stats } from "../../components/Stats";
import { formatCount, formatNames } from "../../lib/format";
import { total } from "../../lib/numbers";

export function Totals({ queues }: { queues: Queue[] }) {
  const local = queues.filter(({ scope }) => scope === "server").map(({ name }) => name);
  const stat = (label: string, valueOf: (queue: Queue) => number | null, tone?: "bad") => {
    const unknown = queues.filter((queue) => !queue.is_push && valueOf(queue) === null).length;
    return (
      <Stat label={label} note={unknown > 0 && `without ${formatCount(unknown, "queue")}`}>
        <Figure value={total(queues, valueOf)} tone={tone} />
      </Stat>
    );
  };
  const note =
    local.length > 0 ? `Rates and runs of ${formatNames(local)} are this server's alone` : "All servers together";
  return (
    <Panel title="Activity" note={note}>
      <Stats>
        {stat("Handled/s", (queue) => queue.handled_per_second)}
        {stat("Failed/s", (queue) => queue.failed_per_second, "bad")}
        {stat("Running", (queue) => queue.running)}
        {stat("Ready", (queue) => queue.ready)}
        {stat("Delayed", (queue) => queue.delayed)}
        {stat("Dead letters", (queue) => queue.dead, "bad")}
      </Stats>
      <Charts />
    </Panel>
  );
}
