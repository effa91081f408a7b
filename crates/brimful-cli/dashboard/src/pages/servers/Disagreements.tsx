import type { Servers } from "../../api/fleet";
import { Paged } from "../../components/Pager";
import { Panel } from "../../components/Panel";
import { Table } from "../../components/Table";
import { queueLink } from "../../lib/address";
import { formatNames } from "../../lib/format";

type Disagreement = Servers["disagreements"][number];

const valuesOf = ({ values }: Disagreement) =>
  values.map(({ value, servers }) => (
    <p key={value}>
      <code>{value}</code> on {formatNames(servers)}
    </p>
  ));

export const Disagreements = ({ disagreements }: { disagreements: Disagreement[] }) => (
  <Panel title="Settings that disagree" note="That is normal during a deploy, and a mistake after it">
    <Paged items={disagreements} size={10} parameter="settings">
      {(page) => (
        <Table
          rows={page}
          keyOf={({ queue, group, setting }) => JSON.stringify([queue, group, setting])}
          empty=""
          columns={[
            { title: "Queue", kind: "main", cell: ({ queue }) => <a href={queueLink(queue)}>{queue}</a> },
            { title: "Group", kind: "fact", cell: ({ group }) => group },
            { title: "Setting", kind: "fact", cell: ({ setting }) => <code class="toned warn">{setting}</code> },
            { title: "Values", kind: "text", cell: valuesOf },
          ]}
        />
      )}
    </Paged>
  </Panel>
);
