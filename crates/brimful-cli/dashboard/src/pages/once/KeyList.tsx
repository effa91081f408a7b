import { v1 } from "../../api/urls";
import { Badge } from "../../components/Badge";
import { Callout } from "../../components/Callout";
import { Loaded } from "../../components/Loaded";
import { Panel } from "../../components/Panel";
import { Table } from "../../components/Table";
import { useOverview } from "../../hooks/overview";
import { MODERATE, usePoll } from "../../hooks/poll";
import { link } from "../../lib/address";
import { formatDuration } from "../../lib/format";
import { ForgetButton } from "./ForgetButton";

/** The most that the API lists. */
const MOST_KEYS = 100;

interface OnceKey {
  key: string;
  state: "creating" | "done";
  fence: number;
  seconds_left: number | null;
}

const State = ({ state }: Pick<OnceKey, "state">) =>
  state === "done" ? <Badge tone="good" label="Done" /> : <Badge tone="warn" label="Creating" />;

const lifeOf = ({ state, seconds_left: left }: OnceKey) =>
  left === null ? "Forever" : `${formatDuration(left)} ${state === "done" ? "more" : "of its lease left"}`;

export function KeyList({ name, prefix }: { name: string; prefix?: string }) {
  const { can } = useOverview();
  const polled = usePoll<{ keys: OnceKey[] }>("Keys", v1(["once", name], { prefix }), MODERATE);
  const keyLink = ({ key }: OnceKey) => (
    <a href={link(["once", name], { key })} onClick={() => scrollTo(0, 0)}>
      {key}
    </a>
  );
  return (
    <Panel title={prefix ? "Keys that start the same" : "Keys"} note="Those being created, and then the newest">
      <Loaded from={polled}>
        {({ keys }) => (
          <>
            {keys.length >= MOST_KEYS && (
              <Callout>Only {MOST_KEYS} are listed, and there may be more. Type a whole key to find it.</Callout>
            )}
            <Table
              rows={keys}
              keyOf={({ key }) => key}
              empty="There are none."
              columns={[
                { title: "Key", kind: "main", cell: keyLink },
                { title: "State", kind: "badge", cell: ({ state }) => <State state={state} /> },
                { title: "Kept", kind: "fact", cell: lifeOf },
                { title: "Fence", kind: "number", minor: true, cell: ({ fence }) => fence },
                can.admin && {
                  title: "Actions",
                  kind: "actions",
                  cell: ({ key, state }) => state === "done" && <ForgetButton name={name} onceKey={key} />,
                },
              ]}
            />
          </>
        )}
      </Loaded>
    </Panel>
  );
}
