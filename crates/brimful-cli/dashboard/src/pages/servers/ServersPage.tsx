import type { Servers } from "../../api/fleet";
import { v1 } from "../../api/urls";
import { Loaded } from "../../components/Loaded";
import { Page } from "../../components/Page";
import { Paged } from "../../components/Pager";
import { Panel } from "../../components/Panel";
import { QueueReasons } from "../../components/QueueReasons";
import { usePoll } from "../../hooks/poll";
import { link, useAddress } from "../../lib/address";
import { formatCount } from "../../lib/format";
import { Disagreements } from "./Disagreements";
import { ServerTable } from "./ServerTable";
import { Workers } from "./Workers";

const narrow = ({ servers, disagreements, local_queues }: Servers, queue: string): Servers => ({
  servers: servers
    .map((server) => ({ ...server, queues: server.queues.filter(({ name }) => name === queue) }))
    .filter(({ queues }) => queues.length > 0),
  disagreements: disagreements.filter((it) => it.queue === queue),
  local_queues: local_queues.filter((it) => it.queue === queue),
});

const Fleet = ({ fleet: { servers, disagreements, local_queues } }: { fleet: Servers }) => (
  <>
    <QueueReasons lead="Other servers cannot be seen for" reasons={local_queues} />
    {disagreements.length > 0 && <Disagreements disagreements={disagreements} />}
    <Panel title="Fleet" note={formatCount(servers.length, "server")}>
      <Paged items={servers} size={50}>
        {(page) => <ServerTable servers={page} />}
      </Paged>
    </Panel>
    <Workers servers={servers} />
  </>
);

export function ServersPage() {
  const { queue } = useAddress().query;
  const polled = usePoll<Servers>("Servers", v1(["servers"]));
  const about = queue && (
    <>
      Only for the queue {queue}. <a href={link(["servers"])}>Show all</a>
    </>
  );
  return (
    <Page title="Servers" about={about}>
      <Loaded from={polled}>{(fleet) => <Fleet fleet={queue ? narrow(fleet, queue) : fleet} />}</Loaded>
    </Page>
  );
}
