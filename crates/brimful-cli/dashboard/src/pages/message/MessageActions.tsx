import { post } from "../../api/client";
import type { Message } from "../../api/messages";
import { v1 } from "../../api/urls";
import { ActionButton } from "../../components/Button";
import { ask } from "../../shell/Questions";
import { DeadButtons } from "../dead/DeadButtons";

export function MessageActions({ queue, message: { id, state } }: { queue: string; message: Message }) {
  const send = (action: string) => post(v1(["queues", queue, "messages", id, action]));

  async function runNow() {
    await send("run-now");
    return `Message ${id} is due now.`;
  }

  async function cancel() {
    const isSure = await ask({
      title: "Cancel 1 message?",
      subject: <code>{id}</code>,
      consequence: "It will never run, and a run that has begun is stopped. This cannot be undone.",
      verb: "Cancel it",
      isDestructive: true,
    });
    if (!isSure) return;
    await send("cancel");
    return `Cancelled message ${id}.`;
  }

  if (state === "dead") return <DeadButtons queue={queue} choice={{ ids: [id] }} />;
  if (state === "done" || state === "cancelled") return null;
  return (
    <>
      {state === "delayed" && (
        <ActionButton look="primary" action={runNow}>
          Run now
        </ActionButton>
      )}
      <ActionButton action={cancel}>Cancel message</ActionButton>
    </>
  );
}
