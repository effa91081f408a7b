import type { Delivery, PushCause } from "../../api/push";
import { dashboard, v1 } from "../../api/urls";
import { Disclosure } from "../../components/Disclosure";
import { Loaded } from "../../components/Loaded";
import { CursorPager } from "../../components/Pager";
import { Panel } from "../../components/Panel";
import { Reason } from "../../components/Reason";
import { Table } from "../../components/Table";
import { Relative } from "../../components/Time";
import { MODERATE, usePoll } from "../../hooks/poll";
import { useAddress } from "../../lib/address";
import { formatNumber } from "../../lib/format";
import { ATTEMPTS_COLUMN } from "../message/columns";

function Addresses({ id, code }: { id: string; code: string }) {
  const url = v1(["notifications", id, "deliveries"], { code, after: useAddress().query.after });
  const page = usePoll<{ deliveries: Delivery[]; next: string | null }>("Addresses", url, MODERATE);
  return (
    <Panel title={`Addresses with ${code}`}>
      <Loaded from={page}>
        {({ deliveries, next }) => (
          <>
            <Table
              rows={deliveries}
              keyOf={({ kind, address }) => `${kind} ${address}`}
              empty="There are none now."
              columns={[
                { title: "Address", kind: "main", cell: ({ address }) => <code>{address}</code> },
                { title: "Kind", kind: "fact", cell: ({ kind }) => kind },
                ATTEMPTS_COLUMN,
                { title: "Failed", kind: "number", cell: ({ at }) => <Relative at={at} /> },
              ]}
            />
            <CursorPager next={next} />
          </>
        )}
      </Loaded>
    </Panel>
  );
}

export function Failures({ id }: { id: string }) {
  const { open } = useAddress().query;
  const polled = usePoll<{ causes: PushCause[] }>("Causes", dashboard(["notifications", id, "causes"]), MODERATE);
  const name = ({ code }: PushCause) => (
    <Disclosure id={code} also={{ after: "" }}>
      {code}
    </Disclosure>
  );
  return (
    <Panel title="Failures by cause" note="Open a cause for its addresses">
      <Loaded from={polled}>
        {({ causes }) => (
          <Table
            rows={causes}
            keyOf={({ code }) => code}
            empty="There are none now."
            detail={({ code }) => code === open && <Addresses id={id} code={code} />}
            columns={[
              { title: "Cause", kind: "main", cell: name },
              { title: "Reason", kind: "text", cell: ({ reason }) => reason && <Reason text={reason} /> },
              { title: "Recipients", kind: "number", cell: ({ count }) => <b>{formatNumber(count)}</b> },
            ]}
          />
        )}
      </Loaded>
    </Panel>
  );
}
