import type { Queue } from "../../api/fleet";
import type { Keys } from "../../api/messages";
import { dashboard } from "../../api/urls";
import { Callout } from "../../components/Callout";
import { Loaded } from "../../components/Loaded";
import { Panel } from "../../components/Panel";
import { Table } from "../../components/Table";
import { SLOW, usePoll } from "../../hooks/poll";
import { queueLink } from "../../lib/address";
import { formatNumber } from "../../lib/format";
import { Holdup, MessageId, StateBadge } from "../message/columns";
import { Untracked } from "./Untracked";

function KeyList({ queue: { name } }: { queue: Queue }) {
  const polled = usePoll<Keys>("Keys", dashboard(["queues", name, "keys"]), SLOW);
  return (
    <Panel title="Keys with the most waiting" note={`Counted every ${SLOW.seconds} s`}>
      <Loaded from={polled}>
        {({ keys, scanned, is_complete }) => (
          <>
            {!is_complete && <Callout>These counts are of the first {formatNumber(scanned)} messages only.</Callout>}
            <Table
              rows={keys}
              keyOf={({ key }) => key}
              empty="No message with a key is waiting."
              columns={[
                {
                  title: "Key",
                  kind: "main",
                  cell: ({ key }) => <a href={queueLink(name, "messages", { key })}>{key}</a>,
                },
                { title: "Waiting", kind: "number", cell: ({ waiting }) => formatNumber(waiting) },
                { title: "First message", kind: "fact", cell: ({ first }) => <MessageId queue={name} id={first.id} /> },
                { title: "Its state", kind: "badge", cell: ({ first }) => <StateBadge {...first} /> },
                { title: "Attempts", kind: "number", cell: ({ first }) => first.attempts },
                { title: "What holds it", kind: "text", cell: ({ first }) => <Holdup {...first} /> },
              ]}
            />
          </>
        )}
      </Loaded>
    </Panel>
  );
}

export const KeysTab = ({ queue }: { queue: Queue }) =>
  queue.has.tracking ? <KeyList queue={queue} /> : <Untracked queue={queue} />;
