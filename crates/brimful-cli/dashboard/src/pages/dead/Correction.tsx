import { useState } from "preact/hooks";
import { post } from "../../api/client";
import type { Queue } from "../../api/fleet";
import type { Content, Identity } from "../../api/messages";
import { v1 } from "../../api/urls";
import { BodyField, type Draft, bytesOf, draftOf } from "../../components/BodyField";
import { Button } from "../../components/Button";
import { Form } from "../../components/Form";
import { useAction } from "../../hooks/action";
import { ask } from "../../shell/Questions";

/** Redrives one dead letter with another body. */
export function Correction({ queue, letter }: { queue: Queue; letter: Identity & Content }) {
  const [draft, setDraft] = useState<Draft>();
  const { run, isBusy } = useAction("Redrive with this body");
  if (!queue.can.admin || !queue.has.corrections) return null;

  async function redrive(body: BodyInit) {
    const isSure = await ask({
      title: "Redrive 1 dead letter with the new body?",
      subject: <code>{letter.id}</code>,
      consequence: "It keeps its id, key and headers. The old body is lost.",
      verb: "Redrive 1",
    });
    if (!isSure) return;
    await post(v1(["queues", queue.name, "dead", letter.id, "redrive"]), body);
    setDraft(undefined);
    return `Redrove ${letter.id} with the new body.`;
  }

  return (
    <>
      <div class="row">
        <Button onClick={() => setDraft(draft ? undefined : draftOf(letter.body_base64))}>
          {draft ? "Discard the correction" : "Correct the body"}
        </Button>
      </div>
      {draft && (
        <Form class="stack" onSubmit={() => run(async () => redrive(bytesOf(draft)))}>
          <BodyField label="New body" draft={draft} onDraft={setDraft} />
          <div class="row">
            <Button look="primary" isBusy={isBusy}>
              Redrive with this body
            </Button>
          </div>
        </Form>
      )}
    </>
  );
}
