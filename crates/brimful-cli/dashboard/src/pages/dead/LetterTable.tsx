import { useState } from "preact/hooks";
import type { Queue } from "../../api/fleet";
import type { DeadLetter } from "../../api/messages";
import { Disclosure } from "../../components/Disclosure";
import { Gist, Verbatim } from "../../components/Reason";
import { Table } from "../../components/Table";
import { Relative } from "../../components/Time";
import { messageLink, useAddress } from "../../lib/address";
import { formatNumber, formatTime } from "../../lib/format";
import { ATTEMPTS_COLUMN, KEY_COLUMN, TYPE_COLUMN } from "../message/columns";
import { MessageContent } from "../message/MessageContent";
import { Correction } from "./Correction";
import { DeadButtons } from "./DeadButtons";

const Letter = ({ queue, letter }: { queue: Queue; letter: DeadLetter }) => (
  <>
    <div>
      <h3>Reason{letter.died_at && `, at ${formatTime(letter.died_at)}`}</h3>
      <Verbatim text={letter.reason} />
    </div>
    <MessageContent content={letter} />
    <div class="row">
      {queue.can.admin && <DeadButtons queue={queue.name} choice={{ ids: [letter.id] }} suffix="this one" />}
      {queue.has.tracking && <a href={messageLink(queue.name, letter.id)}>Open the message</a>}
    </div>
    <Correction queue={queue} letter={letter} />
  </>
);

export function LetterTable({ queue, letters, empty }: { queue: Queue; letters: DeadLetter[]; empty: string }) {
  const { open } = useAddress().query;
  const [ticked, setTicked] = useState<string[]>([]);
  // Only what is in the list counts, so that nothing out of sight is acted on.
  const ids = letters.map(({ id }) => id).filter((id) => ticked.includes(id));
  const checkbox = ({ id }: DeadLetter) => (
    <input
      type="checkbox"
      aria-label={`Select ${id}`}
      checked={ids.includes(id)}
      onChange={() => setTicked(ids.includes(id) ? ids.filter((other) => other !== id) : [...ids, id])}
    />
  );
  return (
    <>
      <Table
        rows={letters}
        keyOf={({ id }) => id}
        empty={empty}
        detail={(letter) => letter.id === open && <Letter queue={queue} letter={letter} />}
        columns={[
          queue.can.admin && { title: "Select", kind: "select", cell: checkbox },
          {
            title: "Message",
            kind: "main",
            cell: ({ id }) => (
              <Disclosure id={id}>
                <span class="id">{id}</span>
              </Disclosure>
            ),
          },
          TYPE_COLUMN,
          KEY_COLUMN,
          { title: "Reason", kind: "text", cell: ({ reason }) => <Gist text={reason} /> },
          ATTEMPTS_COLUMN,
          { title: "Died", kind: "number", cell: (letter) => <Relative at={letter.died_at} /> },
        ]}
      />
      {ids.length > 0 && (
        <div class="row selection">
          <DeadButtons queue={queue.name} choice={{ ids }} suffix={`${formatNumber(ids.length)} selected`} />
        </div>
      )}
    </>
  );
}
