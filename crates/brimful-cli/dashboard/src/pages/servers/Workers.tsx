import type { Server } from "../../api/fleet";
import { Meter } from "../../components/Meter";
import { Paged } from "../../components/Pager";
import { Panel } from "../../components/Panel";
import { Table } from "../../components/Table";
import { queueLink } from "../../lib/address";
import { UNKNOWN, formatNames, formatNumber } from "../../lib/format";

export function Workers({ servers }: { servers: Server[] }) {
  const workers = servers.flatMap((server) =>
    server.queues.flatMap((queue) =>
      // Workers choose their own names, so two may share one.
      queue.workers.map((worker, place) => ({
        ...worker,
        key: JSON.stringify([server.id, queue.name, place]),
        server: server.name,
        queue: queue.name,
      })),
    ),
  );
  return (
    <Panel title="Workers" note={`${formatNumber(workers.length)} connected`}>
      <Paged items={workers} size={50} parameter="workers">
        {(page) => (
          <Table
            rows={page}
            keyOf={({ key }) => key}
            empty="No worker is connected."
            columns={[
              { title: "Worker", kind: "main", cell: ({ name }) => name },
              { title: "Version", kind: "fact", cell: ({ version }) => version ?? UNKNOWN },
              { title: "Queue", kind: "fact", cell: ({ queue }) => <a href={queueLink(queue)}>{queue}</a> },
              { title: "Routes", kind: "fact", cell: ({ routes }) => formatNames(routes) },
              { title: "Server", kind: "fact", cell: ({ server }) => server },
              { title: "Slots", kind: "number", cell: ({ running, credit }) => <Meter used={running} of={credit} /> },
            ]}
          />
        )}
      </Paged>
    </Panel>
  );
}
