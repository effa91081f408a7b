import type { Load, Server } from "../../api/fleet";
import { Badge } from "../../components/Badge";
import { Disclosure } from "../../components/Disclosure";
import { Meter } from "../../components/Meter";
import { Paged } from "../../components/Pager";
import { Figure } from "../../components/Stats";
import { type Column, Table } from "../../components/Table";
import { Elapsed } from "../../components/Time";
import { FRESH_SECONDS } from "../../hooks/freshness";
import { useOverview } from "../../hooks/overview";
import { queueLink, useAddress } from "../../lib/address";
import { formatNumber } from "../../lib/format";
import { sum } from "../../lib/numbers";

const LOAD_COLUMNS: Column<Load>[] = [
  { title: "Slots", kind: "number", cell: (load) => <Meter used={load.running} of={load.concurrency} /> },
  { title: "Handled/s", kind: "number", cell: (load) => <Figure value={load.handled_per_second} /> },
  { title: "Failed/s", kind: "number", cell: (load) => <Figure value={load.failed_per_second} tone="bad" /> },
];

const withLoad = (server: Server): Server & Load => ({
  ...server,
  running: sum(server.queues, (queue) => queue.running),
  concurrency: sum(server.queues, (queue) => queue.concurrency),
  handled_per_second: sum(server.queues, (queue) => queue.handled_per_second),
  failed_per_second: sum(server.queues, (queue) => queue.failed_per_second),
});

const ServerQueues = ({ server }: { server: Server }) => (
  <Paged items={server.queues} size={20} parameter="queues">
    {(page) => (
      <Table
        rows={page}
        keyOf={({ name }) => name}
        empty="It consumes no queue."
        columns={[
          { title: "Queue", kind: "main", cell: ({ name }) => <a href={queueLink(name)}>{name}</a> },
          { title: "Group", kind: "fact", cell: ({ group }) => group },
          ...LOAD_COLUMNS,
        ]}
      />
    )}
  </Paged>
);

export function ServerTable({ servers }: { servers: Server[] }) {
  const { server: answering, now } = useOverview();
  const { open } = useAddress().query;
  const name = ({ id, name }: Server) => (
    <>
      <Disclosure id={id} also={{ queues: "" }}>
        {name}
      </Disclosure>{" "}
      {id === answering && <span class="tag">this server</span>}
    </>
  );
  const state = ({ draining, seen_at }: Server) => {
    if (Date.parse(now) - Date.parse(seen_at) > FRESH_SECONDS * 1000) return <Badge tone="warn" label="Silent" />;
    return draining ? <Badge tone="warn" label="Draining" /> : <Badge tone="good" label="Up" />;
  };
  return (
    <Table
      rows={servers.map(withLoad)}
      keyOf={({ id }) => id}
      empty="No server that this one can see consumes the queue."
      detail={(server) => server.id === open && <ServerQueues server={server} />}
      columns={[
        { title: "Server", kind: "main", cell: name },
        { title: "State", kind: "badge", cell: state },
        { title: "Version", kind: "fact", cell: ({ version }) => version },
        { title: "Up for", kind: "number", cell: (server) => <Elapsed since={server.started_at} /> },
        { title: "Queues", kind: "number", cell: ({ queues }) => formatNumber(queues.length) },
        ...LOAD_COLUMNS,
      ]}
    />
  );
}
