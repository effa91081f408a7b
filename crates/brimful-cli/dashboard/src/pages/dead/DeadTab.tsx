import type { Queue } from "../../api/fleet";
import type { Cause } from "../../api/messages";
import { v1 } from "../../api/urls";
import { Loaded } from "../../components/Loaded";
import { Panel } from "../../components/Panel";
import { MODERATE, usePoll } from "../../hooks/poll";
import { linkWith, useAddress } from "../../lib/address";
import { formatCount } from "../../lib/format";
import { Causes } from "./Causes";
import { Matching } from "./Matching";
import { Sample } from "./Sample";

function ByCause({ queue }: { queue: Queue }) {
  const { cause } = useAddress().query;
  const polled = usePoll<{ causes: Cause[] }>("Causes", v1(["queues", queue.name, "dead", "causes"]), MODERATE);
  const causes = polled.data?.causes;
  const chosen = causes?.find(({ id }) => id === cause);
  return (
    <>
      <Panel
        title="Causes"
        note={causes?.length ? `${chosen ? "1 of " : ""}${formatCount(causes.length, "cause")}` : undefined}
        actions={cause && <a href={linkWith({ cause: "", after: "", open: "" })}>Show every cause</a>}
      >
        <Loaded from={polled}>{(data) => <Causes queue={queue} causes={data.causes} chosen={chosen} />}</Loaded>
      </Panel>
      {causes?.length !== 0 && !polled.error?.isRefusal && <Matching queue={queue} chosen={chosen} />}
    </>
  );
}

export const DeadTab = ({ queue }: { queue: Queue }) =>
  queue.has.causes ? <ByCause queue={queue} /> : <Sample queue={queue} />;
