import { useRef } from "preact/hooks";
import { post } from "../../api/client";
import type { QueueDetail } from "../../api/fleet";
import { v1 } from "../../api/urls";
import { bytesOf } from "../../components/BodyField";
import { type Action, useAction } from "../../hooks/action";
import { messageLink } from "../../lib/address";
import { ask } from "../../shell/Questions";
import { type MessageDraft, requestHeaders, routingWarning } from "./draft";

/** `crypto.randomUUID` is missing on plain HTTP. */
const randomKey = () => `dashboard-${crypto.getRandomValues(new Uint32Array(4)).join("-")}`;

export function usePublish(queue: QueueDetail, draft: MessageDraft) {
  const { run, isBusy } = useAction("Publish");
  // A try that failed may have been stored all the same, so the next try of the same draft has the same key.
  const unconfirmed = useRef<{ draft: MessageDraft; key: string }>(undefined);

  const publish: Action = async () => {
    const body = bytesOf(draft.body);
    const warning = routingWarning(draft, queue);
    if (warning && !(await ask({ title: "Publish anyway?", consequence: warning, verb: "Publish anyway" }))) return;
    if (unconfirmed.current?.draft !== draft) unconfirmed.current = { draft, key: randomKey() };
    const headers = requestHeaders(draft, queue.has.idempotency ? draft.idempotencyKey || unconfirmed.current.key : "");
    const url = v1(["queues", queue.name, "messages"]);
    const { id, duplicate } = await post<{ id: string; duplicate?: boolean }>(url, body, headers);
    unconfirmed.current = undefined;

    const link = queue.has.tracking ? { label: "Open it", href: messageLink(queue.name, id) } : undefined;
    if (duplicate) return { tone: "plain", text: `Nothing new was published: ${id} waits with that unique key.`, link };
    return { tone: warning ? "warn" : "good", text: `Published ${id}. ${warning ?? ""}`, link };
  };
  return { publish: () => run(publish), isBusy };
}
