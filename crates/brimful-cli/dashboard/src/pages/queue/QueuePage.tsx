import type { QueueDetail } from "../../api/fleet";
import { dashboard } from "../../api/urls";
import { Badge } from "../../components/Badge";
import { LoadedPage } from "../../components/Loaded";
import { NotFound, Page } from "../../components/Page";
import { Redirect } from "../../components/Redirect";
import { Tabs } from "../../components/Tabs";
import { queueStatus } from "../../findings/kinds";
import { homeOf } from "../../findings/remedy";
import { useDepthsFreshness } from "../../hooks/freshness";
import { usePoll } from "../../hooks/poll";
import { queueLink } from "../../lib/address";
import { capitalize, formatBroker, formatCount, formatNumber } from "../../lib/format";
import { DeadTab } from "../dead/DeadTab";
import { PublishTab } from "../publish/PublishTab";
import { KeysTab } from "./KeysTab";
import { MessagesTab } from "./MessagesTab";
import { PauseButton } from "./PauseButton";
import { SummaryTab } from "./SummaryTab";

const TABS = [
  { path: undefined, label: "Summary", View: SummaryTab },
  { path: "messages", label: "Messages", View: MessagesTab },
  { path: "keys", label: "Keys", View: KeysTab },
  { path: "dead", label: "Dead letters", View: DeadTab },
  { path: "publish", label: "Publish", View: PublishTab },
];

function QueueView({ queue, tab }: { queue: QueueDetail; tab?: string }) {
  useDepthsFreshness([queue]);
  const View = TABS.find(({ path }) => path === tab)?.View;
  if (queue.is_push) return <Redirect to={homeOf(queue)} />;
  if (!View) return <NotFound text="A queue has no such page." />;
  const tabs = TABS.filter(({ path }) => path !== "publish" || queue.can.publish).map(({ path, label }) => ({
    label,
    href: queueLink(queue.name, path),
    isCurrent: path === tab,
    extra: path === "dead" && Boolean(queue.dead) && <span class="count plain">{formatNumber(queue.dead)}</span>,
  }));
  const consumers = queue.scope === "fleet" ? ` · ${formatCount(queue.servers, "server")}` : "";
  return (
    <Page
      title={queue.name}
      badge={<Badge {...queueStatus(queue, queue.findings)} />}
      about={`${capitalize(formatBroker(queue.broker))} · group ${queue.group}${consumers}`}
      actions={queue.can.admin && <PauseButton queue={queue} />}
    >
      <Tabs name="Queue" tabs={tabs} />
      <View queue={queue} />
    </Page>
  );
}

export function QueuePage({ name, tab }: { name: string; tab?: string }) {
  const queue = usePoll<QueueDetail>("The queue", dashboard(["queues", name]));
  return <LoadedPage from={queue}>{(data) => <QueueView queue={data} tab={tab} />}</LoadedPage>;
}
