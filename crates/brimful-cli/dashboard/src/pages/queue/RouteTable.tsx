import type { QueueDetail } from "../../api/fleet";
import { Badge, type Status } from "../../components/Badge";
import { Paged } from "../../components/Pager";
import { Panel } from "../../components/Panel";
import { Figure } from "../../components/Stats";
import { Table } from "../../components/Table";
import { isTrouble, statusOf } from "../../findings/kinds";
import { formatNumber } from "../../lib/format";
import { sum } from "../../lib/numbers";
import { scopeNote } from "./Activity";

type Route = QueueDetail["routes"][number];

function routeStatus(route: Route, queue: QueueDetail): Status {
  const trouble = queue.findings.find((finding) => finding.route === route.name && isTrouble(finding));
  if (trouble) return statusOf(trouble);
  if (queue.paused) return { tone: "warn", label: "Paused" };
  if (route.workers === 0) return { tone: "warn", label: "No worker" };
  if (route.at_limit) return { tone: "warn", label: "At a limit" };
  return route.running > 0 ? { tone: "good", label: "Working" } : { tone: "plain", label: "Idle" };
}

export function RouteTable({ queue }: { queue: QueueDetail }) {
  const heldOn = (route: Route) =>
    queue.held && sum(queue.holds, (hold) => (hold.route === route.name ? hold.count : 0));
  return (
    <Panel title="Routes" note={scopeNote(queue)}>
      <Paged items={queue.routes} size={50}>
        {(routes) => (
          <Table
            rows={routes}
            keyOf={({ name }) => name}
            empty="No server that this one can see consumes the queue."
            columns={[
              { title: "Route", kind: "main", cell: ({ name }) => name },
              { title: "State", kind: "badge", cell: (route) => <Badge {...routeStatus(route, queue)} /> },
              { title: "Running", kind: "number", cell: ({ running }) => <Figure value={running} /> },
              { title: "Held", kind: "number", cell: (route) => <Figure value={heldOn(route)} /> },
              { title: "Servers", kind: "number", cell: ({ servers }) => formatNumber(servers) },
              routes.some(({ workers }) => workers !== null) && {
                title: "Workers",
                kind: "number",
                cell: ({ workers }) => formatNumber(workers),
              },
            ]}
          />
        )}
      </Paged>
    </Panel>
  );
}
