import type { Queue } from "../../api/fleet";
import { type Cause, type DeadCount, type DeadLetter, EXACT_BODIES, type MessagePage } from "../../api/messages";
import { v1 } from "../../api/urls";
import { Filters } from "../../components/Filters";
import { Loaded } from "../../components/Loaded";
import { CursorPager } from "../../components/Pager";
import { Panel } from "../../components/Panel";
import { Facts } from "../../components/Stats";
import { MODERATE, usePoll } from "../../hooks/poll";
import { useAddress } from "../../lib/address";
import { formatNumber } from "../../lib/format";
import { describeCause } from "./Causes";
import { DeadButtons, countUrl } from "./DeadButtons";
import { LetterTable } from "./LetterTable";

const FIELDS = [
  { name: "contains", label: "Reason or body contains" },
  { name: "type", label: "Type" },
  { name: "key", label: "Key" },
];

/** The dead letters that the address's filters select. */
export function Matching({ queue, chosen }: { queue: Queue; chosen?: Cause }) {
  const { cause, type, key, contains, after } = useAddress().query;
  const filter = { cause, type, key, contains };
  const url = v1(["queues", queue.name, "dead"], { ...filter, after, limit: "25", ...EXACT_BODIES });
  const page = usePoll<MessagePage<DeadLetter>>("Dead letters", url, MODERATE);
  const count = usePoll<DeadCount>("Their count", countUrl(queue.name, filter), MODERATE).data?.count;

  const isFiltered = Object.values(filter).some(Boolean);
  const subject = isFiltered && (
    <Facts
      facts={[
        ["Cause", chosen ? describeCause(chosen) : cause],
        ["Contains", contains],
        ["Type", type],
        ["Key", key],
      ]}
    />
  );
  const buttons = queue.can.admin && Boolean(count) && (
    <DeadButtons queue={queue.name} choice={{ filter }} suffix={isFiltered ? "matching" : "all"} subject={subject} />
  );
  const note = count !== undefined && `${formatNumber(count)} ${isFiltered ? "matching" : "in all"}, oldest first`;
  return (
    <Panel title="Dead letters" note={note} actions={buttons}>
      <Filters fields={FIELDS} />
      <Loaded from={page}>
        {({ messages, next }) => (
          <>
            <LetterTable
              queue={queue}
              letters={messages}
              empty={next ? "None so far. The search goes on, on the next page." : "No dead letter matches."}
            />
            <CursorPager next={next} />
          </>
        )}
      </Loaded>
    </Panel>
  );
}
