import { EXACT_BODIES, type Message } from "../../api/messages";
import { v1 } from "../../api/urls";
import { Callout } from "../../components/Callout";
import { Reason } from "../../components/Reason";
import { Relative } from "../../components/Time";
import { usePoll } from "../../hooks/poll";
import { formatCount } from "../../lib/format";
import { MessageId, toneOf } from "./columns";

export const useMessage = (what: string, queue: string, id: string) =>
  usePoll<Message>(what, v1(["queues", queue, "messages", id], EXACT_BODIES));

function Blocker({ queue, id }: { queue: string; id: string }) {
  const { data: blocker } = useMessage("The message ahead", queue, id);
  return (
    <>
      <p>
        <MessageId queue={queue} id={id} /> is ahead of it
        {blocker && `, and is ${blocker.state} after ${formatCount(blocker.attempts, "attempt")}`}. The key is free once
        that one ends, or is cancelled.
      </p>
      {blocker?.last_error && <Reason text={blocker.last_error} />}
    </>
  );
}

function sentenceOf({ state, attempts, waits_for: wait }: Message) {
  const tries = formatCount(attempts, "attempt");
  if (state === "cancelled") return `It was cancelled${wait ? `, and waits for ${wait.text}` : ""}.`;
  if (wait) return `It waits for ${wait.text}.`;
  if (state === "running") return `It is running, on attempt ${attempts}.`;
  return state === "dead" ? `It died after ${tries}.` : `It is ${state}, after ${tries}.`;
}

/** Where a message stands, in a sentence or two. */
export const Story = ({ queue, message }: { queue: string; message: Message }) => (
  <Callout tone={toneOf(message)}>
    <p>
      <b>{sentenceOf(message)}</b>{" "}
      {message.due_at && (
        <>
          It is due <Relative at={message.due_at} />.
        </>
      )}
    </p>
    {message.waits_for?.behind && <Blocker queue={queue} id={message.waits_for.behind} />}
  </Callout>
);
