import { useTitle } from "../../components/Page";
import { Findings } from "../../findings/Findings";
import { useDepthsFreshness } from "../../hooks/freshness";
import { useOverview } from "../../hooks/overview";
import { QueueTable } from "./QueueTable";
import { Totals } from "./Totals";
import { Verdict } from "./Verdict";

export function OverviewPage() {
  const { findings, queues } = useOverview();
  useTitle("Overview");
  useDepthsFreshness(queues);
  return (
    <>
      <Verdict />
      <Findings findings={findings} />
      <Totals queues={queues} />
      <QueueTable />
    </>
  );
}
