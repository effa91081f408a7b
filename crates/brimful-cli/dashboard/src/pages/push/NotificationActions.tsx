import { post, request } from "../../api/client";
import type { Notification } from "../../api/push";
import { v1 } from "../../api/urls";
import { ActionButton } from "../../components/Button";
import { formatCount, formatNumber } from "../../lib/format";
import { ask } from "../../shell/Questions";

export function NotificationActions({ notification }: { notification: Notification }) {
  const path = ["notifications", notification.id];
  const recount = () => request<Notification>(v1(path));

  async function resend() {
    // The API resends all that have failed by then, so ask again if that is more than was agreed to.
    let agreed = 0;
    for (let { failed } = await recount(); failed > agreed; { failed } = await recount()) {
      const isSure = await ask({
        title: `Resend to ${formatCount(failed, "recipient")}?`,
        consequence: `${agreed ? "More have failed since you were asked. " : ""}Each one that failed is tried again.`,
        verb: `Resend ${formatNumber(failed)}`,
      });
      if (!isSure) return;
      agreed = failed;
    }
    if (agreed === 0) return "No failed recipients are left.";
    const { count } = await post<{ count: number }>(v1([...path, "resend"]));
    return `Queued ${formatCount(count, "recipient")} again.`;
  }

  async function cancel() {
    const { pending } = await recount();
    if (pending === 0) return "No unsent recipients are left.";
    const isSure = await ask({
      title: `Cancel ${formatCount(pending, "unsent recipient")}?`,
      consequence: "A cancelled notification cannot be resent.",
      verb: "Cancel them",
      isDestructive: true,
    });
    if (!isSure) return;
    const { cancelled } = await request<Notification>(v1(path), { method: "DELETE" });
    return `Cancelled ${formatCount(cancelled, "recipient")}.`;
  }

  if (notification.is_cancelled) return null;
  return (
    <>
      {notification.failed > 0 && <ActionButton action={resend}>Resend failed</ActionButton>}
      {notification.pending > 0 && <ActionButton action={cancel}>Cancel unsent</ActionButton>}
    </>
  );
}
