import type { QueueDetail } from "../../api/fleet";
import { Panel } from "../../components/Panel";
import { Table } from "../../components/Table";
import { formatLatency } from "../../lib/format";
import { KEY_COLUMN, MessageId, TYPE_COLUMN } from "../message/columns";
import { scopeNote } from "./Activity";

export const LongestRunning = ({ queue }: { queue: QueueDetail }) => (
  <Panel title="Running longest" note={scopeNote(queue)}>
    <Table
      rows={queue.longest_running}
      keyOf={({ server, id }) => `${server} ${id}`}
      empty="Nothing is running."
      columns={[
        {
          title: "Message",
          kind: "main",
          cell: ({ id }) => (queue.has.tracking ? <MessageId queue={queue.name} id={id} /> : <code>{id}</code>),
        },
        TYPE_COLUMN,
        KEY_COLUMN,
        { title: "Server", kind: "fact", cell: ({ server }) => server },
        { title: "Attempt", kind: "number", cell: ({ attempt }) => attempt },
        { title: "For", kind: "number", cell: ({ seconds }) => formatLatency(seconds) },
      ]}
    />
  </Panel>
);
