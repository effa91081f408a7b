// The parts that every list of messages has.

import type { Identity, Keys, Message, MessageState } from "../../api/messages";
import { Badge, type Tone } from "../../components/Badge";
import { Gist } from "../../components/Reason";
import type { Column } from "../../components/Table";
import { Relative } from "../../components/Time";
import { messageLink } from "../../lib/address";
import { UNKNOWN, capitalize } from "../../lib/format";

const TONES: Record<MessageState, Tone> = {
  ready: "plain",
  delayed: "plain",
  blocked: "warn",
  held: "warn",
  running: "good",
  done: "good",
  cancelled: "plain",
  dead: "bad",
};

export const toneOf = ({ state, attempts }: Pick<Message, "state" | "attempts">) =>
  state === "delayed" && attempts > 0 ? "warn" : TONES[state];

export const StateBadge = (message: Pick<Message, "state" | "attempts">) => (
  <Badge tone={toneOf(message)} label={capitalize(message.state)} />
);

export const MessageId = ({ queue, id }: { queue: string; id: string }) => (
  <a class="id" href={messageLink(queue, id)}>
    {id}
  </a>
);

/** What a message waits for, and how it last failed. */
export const Holdup = ({ waits_for, due_at, last_error }: Keys["keys"][number]["first"]) => (
  <>
    {waits_for && (
      <p>
        Waits for {waits_for}
        {due_at && (
          <>
            , <Relative at={due_at} />
          </>
        )}
      </p>
    )}
    {last_error && <Gist text={last_error} />}
  </>
);

export const TYPE_COLUMN: Column<Identity> = { title: "Type", kind: "fact", cell: ({ type }) => type ?? UNKNOWN };
export const KEY_COLUMN: Column<Identity> = {
  title: "Key",
  kind: "fact",
  cell: ({ key }) => (
    <span class="clipped" title={key ?? undefined}>
      {key ?? UNKNOWN}
    </span>
  ),
};
export const ATTEMPTS_COLUMN: Column<{ attempts: number }> = {
  title: "Attempts",
  kind: "number",
  cell: ({ attempts }) => attempts,
};

export const SUMMARY_COLUMNS: Column<Identity & Pick<Message, "state" | "attempts" | "published_at">>[] = [
  { title: "State", kind: "badge", cell: (message) => <StateBadge {...message} /> },
  TYPE_COLUMN,
  KEY_COLUMN,
  ATTEMPTS_COLUMN,
  { title: "Published", kind: "number", cell: (message) => <Relative at={message.published_at} /> },
];
