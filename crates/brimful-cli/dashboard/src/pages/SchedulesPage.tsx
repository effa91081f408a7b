import { post } from "../api/client";
import type { Queue, Schedule } from "../api/fleet";
import { v1 } from "../api/urls";
import { Badge } from "../components/Badge";
import { ActionButton } from "../components/Button";
import { Loaded } from "../components/Loaded";
import { Page } from "../components/Page";
import { Paged } from "../components/Pager";
import { Panel } from "../components/Panel";
import { Prose } from "../components/Prose";
import { Reason } from "../components/Reason";
import { Table } from "../components/Table";
import { Time } from "../components/Time";
import { Findings } from "../findings/Findings";
import type { Action } from "../hooks/action";
import { useOverview } from "../hooks/overview";
import { usePoll } from "../hooks/poll";
import { messageLink, queueLink } from "../lib/address";

function State({ schedule }: { schedule: Schedule }) {
  if (schedule.error) return <Badge tone="bad" label="Cannot tell" />;
  return schedule.missed_at ? <Badge tone="bad" label="Tick missed" /> : <Badge tone="good" label="On time" />;
}

const Name = ({ schedule: { name, timing, error } }: { schedule: Schedule }) => (
  <>
    {name}
    <p class="quiet">{timing}</p>
    {error && <Reason text={error} />}
  </>
);

const Target = ({ schedule: { type, queue } }: { schedule: Schedule }) => (
  <>
    {type ?? "A message"} to <a href={queueLink(queue)}>{queue}</a>
  </>
);

function RunNow({ schedule: { name }, queue }: { schedule: Schedule; queue?: Queue }) {
  if (!queue?.can.admin) return null;
  const run: Action = async () => {
    const { id } = await post<{ id: string }>(v1(["schedules", name, "run"]));
    const link = queue.has.tracking ? { label: "Open it", href: messageLink(queue.name, id) } : undefined;
    return { tone: "good", text: `Published ${id} for ${name}.`, link };
  };
  return (
    <ActionButton label={`Run now: ${name}`} action={run}>
      Run now
    </ActionButton>
  );
}

function ScheduleTable({ schedules }: { schedules: Schedule[] }) {
  const { queues } = useOverview();
  const queueOf = (schedule: Schedule) => queues.find(({ name }) => name === schedule.queue);
  return (
    <Table
      rows={schedules}
      keyOf={({ name }) => name}
      empty={<Prose text="There are none. Add them under `schedules` in the settings." />}
      columns={[
        { title: "Schedule", kind: "main", cell: (it) => <Name schedule={it} /> },
        { title: "State", kind: "badge", cell: (it) => <State schedule={it} /> },
        { title: "Publishes", kind: "fact", cell: (it) => <Target schedule={it} /> },
        {
          title: "Last tick",
          kind: "fact",
          cell: (it) => (it.last_at || it.error ? <Time at={it.last_at} /> : "None yet"),
        },
        { title: "Next tick", kind: "fact", cell: (it) => <Time at={it.next_at} /> },
        queues.some(({ can }) => can.admin) && {
          title: "Actions",
          kind: "actions",
          cell: (it) => <RunNow schedule={it} queue={queueOf(it)} />,
        },
      ]}
    />
  );
}

export function SchedulesPage() {
  const { findings } = useOverview();
  const polled = usePoll<{ schedules: Schedule[] }>("Schedules", v1(["schedules"]));
  return (
    <Page title="Schedules">
      <Findings findings={findings.filter(({ schedule }) => schedule)} />
      <Panel title="Ticks" note="Each tick is one message, however many servers run">
        <Loaded from={polled}>
          {({ schedules }) => (
            <Paged items={schedules} size={50}>
              {(page) => <ScheduleTable schedules={page} />}
            </Paged>
          )}
        </Loaded>
      </Panel>
    </Page>
  );
}
