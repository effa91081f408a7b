import type { Queue } from "../../api/fleet";
import { Sparkline } from "../../charts/Plot";
import { Badge, type Status } from "../../components/Badge";
import { VERBATIM } from "../../components/Form";
import { Paged } from "../../components/Pager";
import { Panel } from "../../components/Panel";
import { Prose } from "../../components/Prose";
import { Figure } from "../../components/Stats";
import { type Column, Table } from "../../components/Table";
import { isTrouble, queueStatus } from "../../findings/kinds";
import { homeOf } from "../../findings/remedy";
import { hasOldDepths } from "../../hooks/freshness";
import { useOverview } from "../../hooks/overview";
import { linkWith, queueLink, replace, useAddress } from "../../lib/address";
import { formatDuration } from "../../lib/format";

const PAGE_SIZE = 50;

type Row = Queue & { status: Status };

const Name = ({ queue }: { queue: Queue }) => (
  <>
    <a href={homeOf(queue)}>{queue.name}</a> {queue.scope === "server" && <span class="tag">this server only</span>}{" "}
    {hasOldDepths(queue) && <span class="tag">counted {formatDuration(queue.depths_age_seconds)} ago</span>}
  </>
);

const COLUMNS: Column<Row>[] = [
  { title: "Queue", kind: "main", cell: (queue) => <Name queue={queue} /> },
  { title: "State", kind: "badge", cell: ({ status }) => <Badge {...status} /> },
  { title: "Ready", kind: "number", cell: ({ ready }) => <Figure value={ready} /> },
  { title: "Oldest", kind: "number", cell: (queue) => formatDuration(queue.oldest_age_seconds) },
  { title: "Delayed", kind: "number", minor: true, cell: ({ delayed }) => <Figure value={delayed} /> },
  { title: "Running", kind: "number", minor: true, cell: ({ running }) => <Figure value={running} /> },
  { title: "Last 5 min", kind: "number", minor: true, cell: ({ trend }) => <Sparkline values={trend} /> },
  { title: "Handled/s", kind: "number", cell: (queue) => <Figure value={queue.handled_per_second} /> },
  { title: "Failed/s", kind: "number", minor: true, cell: (it) => <Figure value={it.failed_per_second} tone="bad" /> },
  {
    title: "Dead",
    kind: "number",
    cell: ({ name, dead, is_push }) => <Figure value={dead} tone="bad" href={!is_push && queueLink(name, "dead")} />,
  },
];

export function QueueTable() {
  const { queues, findings } = useOverview();
  const { filter = "" } = useAddress().query;
  const byQueue = Map.groupBy(findings.filter(isTrouble), ({ queue }) => queue);
  // Troubled queues come in the order of their findings. The rest keep the settings' order, whatever their load.
  const ranks = new Map([...byQueue.keys()].map((name, rank) => [name, rank]));
  const rankOf = ({ name }: Queue) => ranks.get(name) ?? ranks.size;
  const rows = queues
    .filter(({ name }) => name.toLowerCase().includes(filter.trim().toLowerCase()))
    .map((queue) => ({ ...queue, status: queueStatus(queue, byQueue.get(queue.name) ?? []) }))
    .sort((a, b) => rankOf(a) - rankOf(b));
  const empty = filter
    ? "No queue has that in its name."
    : "The settings name no queue. `brimful init` writes a file to start from.";
  const filterBox = (
    <input
      {...VERBATIM}
      type="search"
      aria-label="Filter the queues"
      placeholder="Filter by name"
      value={filter}
      onInput={({ currentTarget }) => replace(linkWith({ filter: currentTarget.value, page: "" }))}
    />
  );
  return (
    <Panel title="Queues" actions={filterBox}>
      <Paged items={rows} size={PAGE_SIZE}>
        {(page) => <Table rows={page} keyOf={({ name }) => name} columns={COLUMNS} empty={<Prose text={empty} />} />}
      </Paged>
    </Panel>
  );
}
