import type { Notification } from "../../api/push";
import { v1 } from "../../api/urls";
import { Loaded } from "../../components/Loaded";
import { NotFound, Page } from "../../components/Page";
import { CursorPager } from "../../components/Pager";
import { Panel } from "../../components/Panel";
import { Figure } from "../../components/Stats";
import { type Column, Table } from "../../components/Table";
import { Time } from "../../components/Time";
import { Findings } from "../../findings/Findings";
import { useDepthsFreshness } from "../../hooks/freshness";
import { useOverview } from "../../hooks/overview";
import { usePoll } from "../../hooks/poll";
import { link, useAddress } from "../../lib/address";
import { formatCount, formatNumber } from "../../lib/format";
import { Activity } from "../queue/Activity";
import { NotificationBadge, ProgressBar, titleOf, useSender } from "./progress";

const COLUMNS: Column<Notification>[] = [
  { title: "Title", kind: "main", cell: (it) => <a href={link(["notifications", it.id])}>{titleOf(it)}</a> },
  { title: "State", kind: "badge", cell: (it) => <NotificationBadge notification={it} /> },
  { title: "Progress", kind: "text", cell: (it) => <ProgressBar notification={it} /> },
  { title: "Recipients", kind: "number", cell: ({ recipients }) => formatNumber(recipients) },
  { title: "Sent", kind: "number", cell: ({ sent }) => <Figure value={sent} /> },
  { title: "Failed", kind: "number", cell: ({ failed }) => <Figure value={failed} tone="bad" /> },
  { title: "Unregistered", kind: "number", cell: (it) => <Figure value={it.unregistered} /> },
  { title: "Send at", kind: "fact", cell: (it) => <Time at={it.send_at} /> },
];

function Notifications() {
  const url = v1(["notifications"], { after: useAddress().query.after });
  const page = usePoll<{ notifications: Notification[]; next: string | null }>("Notifications", url);
  return (
    <Panel title="Notifications" note="Newest first">
      <Loaded from={page}>
        {({ notifications, next }) => (
          <>
            <Table rows={notifications} keyOf={({ id }) => id} columns={COLUMNS} empty="There are none." />
            <CursorPager next={next} />
          </>
        )}
      </Loaded>
    </Panel>
  );
}

export function PushPage() {
  const { push_workers: workers } = useOverview();
  const { sender, findings } = useSender();
  useDepthsFreshness(sender ? [sender] : []);
  if (workers === null) return <NotFound text="Push is off, or your token cannot see it." />;
  return (
    <Page title="Push" about={`${formatCount(workers, "worker")} on this server`}>
      <Findings findings={findings} />
      <Notifications />
      {sender && <Activity queue={sender} />}
    </Page>
  );
}
