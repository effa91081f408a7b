import type { History, Measure } from "../api/fleet";
import { dashboard } from "../api/urls";
import { Loaded } from "../components/Loaded";
import { MODERATE, usePoll } from "../hooks/poll";
import { formatLatency, formatNumber, formatRate } from "../lib/format";
import { Chart } from "./Chart";
import type { Series } from "./Plot";

/** A young fleet's charts start where its data does, but span at least this. */
const SHORTEST_SECONDS = 300;

function HistoryCharts({ history, isDetailed }: { history: History; isDetailed: boolean }) {
  const { handled, step_seconds: step } = history;
  const reported = handled.findIndex((value, index) => value !== null || history.ready[index] !== null);
  const latestStart = Math.max(0, handled.length - SHORTEST_SECONDS / step);
  const first = reported < 0 ? latestStart : Math.min(reported, latestStart);
  const times = handled.map((_, index) => Date.parse(history.start) + index * step * 1000).slice(first);
  const series = (name: string, measure: Measure, colour: Series["colour"]) => ({
    name,
    colour,
    values: history[measure].slice(first),
  });
  const throughput = [series("Failed", "failed", "bad"), series("Handled", "handled", "accent")];
  return (
    <div class="charts">
      <Chart title="Throughput" times={times} format={formatRate} series={throughput} />
      <Chart title="Backlog" times={times} format={formatNumber} series={[series("Ready", "ready", "second")]} />
      {isDetailed && (
        <>
          <Chart
            title="Handler time"
            times={times}
            format={formatLatency}
            series={[series("Mean", "handler_seconds", "accent")]}
          />
          <Chart title="Slots" times={times} format={formatNumber} series={[series("Busy", "busy", "second")]} />
        </>
      )}
      {history.scope === "server" && (
        <p class="quiet">
          {isDetailed
            ? "These charts are of this server alone."
            : "These charts count some queues on this server alone."}
        </p>
      )}
    </div>
  );
}

/** Up to an hour of one queue, or of all. */
export function Charts({ queue }: { queue?: string }) {
  const history = usePoll<History>("Charts", dashboard(queue ? ["queues", queue, "history"] : ["history"]), MODERATE);
  return <Loaded from={history}>{(data) => <HistoryCharts history={data} isDetailed={queue !== undefined} />}</Loaded>;
}
