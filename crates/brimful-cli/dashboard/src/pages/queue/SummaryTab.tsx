import type { QueueDetail } from "../../api/fleet";
import { Findings } from "../../findings/Findings";
import { Activity } from "./Activity";
import { LongestRunning } from "./LongestRunning";
import { RouteTable } from "./RouteTable";

export const SummaryTab = ({ queue }: { queue: QueueDetail }) => (
  <>
    <Findings findings={queue.findings} />
    <Activity queue={queue} />
    <RouteTable queue={queue} />
    <LongestRunning queue={queue} />
  </>
);
