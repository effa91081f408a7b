import { useState } from "preact/hooks";
import type { QueueDetail } from "../../api/fleet";
import { BodyField } from "../../components/BodyField";
import { Button } from "../../components/Button";
import { Callout } from "../../components/Callout";
import { Field, Form, Select } from "../../components/Form";
import { Panel } from "../../components/Panel";
import { ZONE } from "../../lib/format";
import { BLANK, type MessageDraft, routingWarning } from "./draft";
import { HeaderFields } from "./HeaderFields";
import { usePublish } from "./usePublish";

const WHEN = { now: "Now", delay: "After a delay", at: "At a time" };
const PRIORITIES = { high: "High", "": "Normal", low: "Low" };

function PublishForm({ queue }: { queue: QueueDetail }) {
  const [draft, setDraft] = useState(BLANK);
  const { publish, isBusy } = usePublish(queue, draft);
  const change = (changes: Partial<MessageDraft>) => setDraft((last) => ({ ...last, ...changes }));
  const bind = (name: Exclude<keyof MessageDraft, "body" | "headers">) => ({
    value: draft[name],
    onValue: (value: string) => change({ [name]: value }),
  });
  const warning = draft !== BLANK && routingWarning(draft, queue);
  const { has } = queue;
  return (
    <Form class="stack padded" onSubmit={publish}>
      <div class="split">
        <div class="stack">
          {has.metadata && (
            <div class="fields">
              <Field label="Type" {...bind("type")} input={{ list: "types" }} />
              <Field label="Key" {...bind("key")} />
              <datalist id="types">
                {queue.routes.map(({ name }) => name.endsWith("*") || <option key={name} value={name} />)}
              </datalist>
            </div>
          )}
          <BodyField label="Body" draft={draft.body} onDraft={(body) => change({ body })} />
          {has.metadata && <HeaderFields headers={draft.headers} onHeaders={(headers) => change({ headers })} />}
        </div>
        <div class="stack">
          <Select label="Run" options={WHEN} {...bind("when")} />
          {draft.when === "delay" && (
            <Field label="Delay" hint="Such as 30s, 5m or 2h." {...bind("delay")} input={{ required: true }} />
          )}
          {draft.when === "at" && (
            <Field label={`Time in ${ZONE}`} {...bind("at")} input={{ type: "datetime-local", required: true }} />
          )}
          {has.priorities && <Select label="Priority" options={PRIORITIES} {...bind("priority")} />}
          {has.tracking && (
            <Field label="Unique key" hint="A waiting message with this key absorbs the new one." {...bind("unique")} />
          )}
          {has.idempotency && (
            <Field label="Idempotency key" hint="If it is empty, a random one is used." {...bind("idempotencyKey")} />
          )}
        </div>
      </div>
      <div class="row">
        <Button look="primary" isBusy={isBusy}>
          Publish
        </Button>
        <div aria-live="polite">{warning && <Callout tone="warn">{warning}</Callout>}</div>
      </div>
    </Form>
  );
}

export const PublishTab = ({ queue }: { queue: QueueDetail }) =>
  queue.can.publish ? (
    <Panel title="Publish a message">
      <PublishForm queue={queue} />
    </Panel>
  ) : (
    <Callout>Your token cannot publish to this queue.</Callout>
  );
