import type { Queue } from "../../api/fleet";
import { type DeadLetter, EXACT_BODIES, type MessagePage } from "../../api/messages";
import { v1 } from "../../api/urls";
import { ActionButton } from "../../components/Button";
import { Callout } from "../../components/Callout";
import { Loaded } from "../../components/Loaded";
import { Panel } from "../../components/Panel";
import { reloadAll, usePoll } from "../../hooks/poll";
import { formatNumber } from "../../lib/format";
import { DeadButtons } from "./DeadButtons";
import { LetterTable } from "./LetterTable";

/** For a broker that cannot search its dead letters. */
export function Sample({ queue }: { queue: Queue }) {
  const url = v1(["queues", queue.name, "dead"], { limit: "100", ...EXACT_BODIES });
  // A listing hides its messages from other readers, and SQS bills for it, so it is not repeated unasked.
  const sample = usePoll<MessagePage<DeadLetter>>("The sample", url, { seconds: null });
  const ids = sample.data?.messages.map(({ id }) => id) ?? [];
  const actions = (
    <>
      <ActionButton action={() => reloadAll().then(() => undefined)}>Sample again</ActionButton>
      {queue.can.admin && ids.length > 0 && <DeadButtons queue={queue.name} choice={{ ids }} suffix="the sample" />}
    </>
  );
  return (
    <>
      <Callout>
        <p>
          <b>Causes and filters do not apply to this queue.</b> Its broker, {queue.broker}, shows only a sample of its
          dead letters.
        </p>
        <p>
          To redrive them all, run <code>brimful dead redrive {queue.name} --all</code>.
        </p>
      </Callout>
      <Panel title="Dead letters" note={sample.data && `A sample of ${formatNumber(ids.length)}`} actions={actions}>
        <Loaded from={sample}>
          {({ messages }) => <LetterTable queue={queue} letters={messages} empty="The sample is empty." />}
        </Loaded>
      </Panel>
    </>
  );
}
