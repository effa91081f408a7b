import type { Queue } from "../../api/fleet";
import type { Cause } from "../../api/messages";
import { Paged } from "../../components/Pager";
import { Verbatim } from "../../components/Reason";
import { Table } from "../../components/Table";
import { Relative } from "../../components/Time";
import { queueLink } from "../../lib/address";
import { UNKNOWN, formatNumber } from "../../lib/format";
import { DeadButtons } from "./DeadButtons";

const PAGE_SIZE = 15;

export const describeCause = ({ type, pattern }: Cause) => (type ? `${type}: ${pattern}` : pattern);

/** With `chosen`, it shows that cause alone, and the newest of its reasons in full. */
export function Causes({ queue, causes, chosen }: { queue: Queue; causes: Cause[]; chosen?: Cause }) {
  const buttons = (cause: Cause) => (
    <DeadButtons
      queue={queue.name}
      choice={{ filter: { cause: cause.id } }}
      label={describeCause(cause)}
      subject={<samp>{describeCause(cause)}</samp>}
    />
  );
  const pattern = (cause: Cause) => (
    <a href={queueLink(queue.name, "dead", { cause: cause.id })}>{cause.pattern || "No reason"}</a>
  );
  return (
    <Paged items={chosen ? [chosen] : causes} size={PAGE_SIZE} parameter="causes">
      {(page) => (
        <Table
          rows={page}
          keyOf={({ id }) => id}
          empty="There are no dead letters."
          detail={() => chosen && <Verbatim text={chosen.example} />}
          columns={[
            { title: "Cause", kind: "main", cell: pattern },
            { title: "Type", kind: "fact", cell: ({ type }) => type ?? UNKNOWN },
            { title: "Count", kind: "number", cell: ({ count }) => <b>{formatNumber(count)}</b> },
            { title: "First", kind: "number", minor: true, cell: (cause) => <Relative at={cause.first_at} /> },
            { title: "Last", kind: "number", cell: (cause) => <Relative at={cause.last_at} /> },
            queue.can.admin && { title: "Actions", kind: "actions", cell: buttons },
          ]}
        />
      )}
    </Paged>
  );
}
