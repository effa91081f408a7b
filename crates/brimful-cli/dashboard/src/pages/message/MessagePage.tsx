import type { Queue } from "../../api/fleet";
import type { Message } from "../../api/messages";
import { Bytes } from "../../components/Bytes";
import { Loaded } from "../../components/Loaded";
import { NotFound, Page } from "../../components/Page";
import { Panel } from "../../components/Panel";
import { Verbatim } from "../../components/Reason";
import { Facts } from "../../components/Stats";
import { Time } from "../../components/Time";
import { useQueue } from "../../hooks/overview";
import { queueLink } from "../../lib/address";
import { Correction } from "../dead/Correction";
import { Untracked } from "../queue/Untracked";
import { StateBadge } from "./columns";
import { MessageActions } from "./MessageActions";
import { MessageContent } from "./MessageContent";
import { Story, useMessage } from "./Story";

function Details({ queue, message }: { queue: string; message: Message }) {
  const listOf = (name: "type" | "key") =>
    message[name] && <a href={queueLink(queue, "messages", { [name]: message[name] })}>{message[name]}</a>;
  const time = (at: string | null) => at && <Time at={at} />;
  return (
    <Facts
      facts={[
        ["Type", listOf("type")],
        ["Key", listOf("key")],
        ["Priority", message.priority],
        ["Attempts", `${message.attempts}`],
        ["Published", time(message.published_at)],
        ["Due", time(message.due_at)],
        ["Finished", time(message.finished_at)],
      ]}
    />
  );
}

function Outcome({ message }: { message: Message }) {
  const { last_error: error, progress_base64: progress, result_base64: result } = message;
  if (!error && !progress && !result) return null;
  return (
    <Panel title="From the handler">
      <div class="stack padded">
        {error && (
          <div role="group" aria-label="Last error">
            <h3>Last error</h3>
            <Verbatim text={error} />
          </div>
        )}
        {progress && <Bytes name="Progress" base64={progress} />}
        {result && <Bytes name="Result" base64={result} />}
        {message.result_cut && <p class="quiet">The result was longer. Only its start is kept.</p>}
      </div>
    </Panel>
  );
}

const parentOf = ({ name }: Queue) => ({ label: name, href: queueLink(name, "messages") });

function TrackedMessage({ queue, id }: { queue: Queue; id: string }) {
  const polled = useMessage("The message", queue.name, id);
  const { data, error } = polled;
  if (error?.status === 404) {
    return (
      <Page title="Not found" parent={parentOf(queue)}>
        <p>
          The queue has no message <code>{id}</code>. If it has finished, only <code>keep_finished</code> would have
          kept it.
        </p>
      </Page>
    );
  }
  return (
    <Page
      title={`Message ${id}`}
      parent={parentOf(queue)}
      badge={data && <StateBadge {...data} />}
      actions={data && queue.can.admin && <MessageActions queue={queue.name} message={data} />}
    >
      <Loaded from={polled}>
        {(message) => (
          <>
            <Story queue={queue.name} message={message} />
            <div class="split">
              <div class="stack">
                <Outcome message={message} />
                <Panel title="Content">
                  <div class="stack padded">
                    <MessageContent content={message} />
                    {message.state === "dead" && <Correction queue={queue} letter={message} />}
                  </div>
                </Panel>
              </div>
              <Panel title="Details">
                <div class="padded">
                  <Details queue={queue.name} message={message} />
                </div>
              </Panel>
            </div>
          </>
        )}
      </Loaded>
    </Page>
  );
}

export function MessagePage({ name, id }: { name: string; id: string }) {
  const queue = useQueue(name);
  if (!queue) return <NotFound text={`There is no queue "${name}" that you may see.`} />;
  if (queue.has.tracking) return <TrackedMessage queue={queue} id={id} />;
  return (
    <Page title={`Message ${id}`} parent={parentOf(queue)}>
      <Untracked queue={queue} />
    </Page>
  );
}
