import type { Queue } from "../../api/fleet";
import { EXACT_BODIES, MESSAGE_STATES, type Message, type MessagePage } from "../../api/messages";
import { v1 } from "../../api/urls";
import { Filters } from "../../components/Filters";
import { Loaded } from "../../components/Loaded";
import { CursorPager } from "../../components/Pager";
import { Panel } from "../../components/Panel";
import { Prose } from "../../components/Prose";
import { Table } from "../../components/Table";
import { MODERATE, usePoll } from "../../hooks/poll";
import { useAddress } from "../../lib/address";
import { capitalize } from "../../lib/format";
import { Holdup, MessageId, SUMMARY_COLUMNS } from "../message/columns";
import { Untracked } from "./Untracked";

const FIELDS = [
  {
    name: "state",
    label: "State",
    options: { "": "Any", ...Object.fromEntries(MESSAGE_STATES.map((state) => [state, capitalize(state)])) },
  },
  { name: "type", label: "Type" },
  { name: "key", label: "Key" },
];

function emptyText(next: string | null, state?: string) {
  if (next) return "None so far. The search goes on, on the next page.";
  const isFinished = state === "done" || state === "cancelled";
  return `No message matches.${isFinished ? " Finished messages are kept only under `keep_finished`." : ""}`;
}

function MessageList({ queue }: { queue: Queue }) {
  const { state, type, key, after } = useAddress().query;
  const url = v1(["queues", queue.name, "messages"], { state, type, key, after, limit: "50", ...EXACT_BODIES });
  const page = usePoll<MessagePage<Message>>("Messages", url, MODERATE);
  return (
    <Panel title="Messages">
      <Filters fields={FIELDS} />
      <Loaded from={page}>
        {({ messages, next }) => (
          <>
            <Table
              // One that changes its state during a listing may come twice.
              rows={[...new Map(messages.map((message) => [message.id, message])).values()]}
              keyOf={({ id }) => id}
              empty={<Prose text={emptyText(next, state)} />}
              columns={[
                { title: "Message", kind: "main", cell: ({ id }) => <MessageId queue={queue.name} id={id} /> },
                ...SUMMARY_COLUMNS,
                { title: "Why", kind: "text", cell: (it) => <Holdup {...it} waits_for={it.waits_for?.text ?? null} /> },
              ]}
            />
            <CursorPager next={next} />
          </>
        )}
      </Loaded>
    </Panel>
  );
}

export const MessagesTab = ({ queue }: { queue: Queue }) =>
  queue.has.tracking ? <MessageList queue={queue} /> : <Untracked queue={queue} />;
