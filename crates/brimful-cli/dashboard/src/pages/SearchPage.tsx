import type { Search } from "../api/messages";
import { dashboard } from "../api/urls";
import { Loaded } from "../components/Loaded";
import { Page } from "../components/Page";
import { Paged } from "../components/Pager";
import { Panel } from "../components/Panel";
import { Prose } from "../components/Prose";
import { QueueReasons } from "../components/QueueReasons";
import { Redirect } from "../components/Redirect";
import { Table } from "../components/Table";
import { SLOW, usePoll } from "../hooks/poll";
import { messageLink, queueLink, useAddress } from "../lib/address";
import { formatCount } from "../lib/format";
import { MessageId, SUMMARY_COLUMNS } from "./message/columns";

const NO_MATCH = "No message has exactly this id or key. A finished message is kept only under `keep_finished`.";

function Results({ text, search: { matches, more, unsearched } }: { text: string; search: Search }) {
  const [only] = matches;
  if (matches.length === 1 && only?.id === text) return <Redirect to={messageLink(only.queue, only.id)} />;
  return (
    <>
      <Panel title="Messages" note={formatCount(matches.length, "match", "matches")}>
        <Paged items={matches} size={50}>
          {(page) => (
            <Table
              rows={page}
              keyOf={({ queue, id }) => `${queue} ${id}`}
              empty={<Prose text={NO_MATCH} />}
              columns={[
                { title: "Message", kind: "main", cell: (match) => <MessageId {...match} /> },
                { title: "Queue", kind: "fact", cell: ({ queue }) => <a href={queueLink(queue)}>{queue}</a> },
                ...SUMMARY_COLUMNS,
              ]}
            />
          )}
        </Paged>
        {more.length > 0 && (
          <div class="pager">
            {more.map((queue) => (
              <a key={queue} href={queueLink(queue, "messages", { key: text })}>
                More in {queue}
              </a>
            ))}
          </div>
        )}
      </Panel>
      <QueueReasons lead="Not searched in" reasons={unsearched} />
    </>
  );
}

function Searching({ text }: { text: string }) {
  const search = usePoll<Search>("The search", dashboard(["search"], { q: text }), SLOW);
  return <Loaded from={search}>{(data) => <Results text={text} search={data} />}</Loaded>;
}

export function SearchPage() {
  const { q: text } = useAddress().query;
  return (
    <Page
      title="Search"
      about={text ? `For the id or key "${text}", in every queue` : "Type an id or a key in the box above."}
    >
      {text && <Searching text={text} />}
    </Page>
  );
}
