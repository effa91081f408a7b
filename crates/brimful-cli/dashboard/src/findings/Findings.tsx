import { useRef } from "preact/hooks";
import type { Finding } from "../api/fleet";
import { Paged } from "../components/Pager";
import { useSteadyOrder } from "../hooks/steadyOrder";
import { linkWith, useAddress } from "../lib/address";
import { formatNames, formatNumber } from "../lib/format";
import { FindingItem } from "./FindingItem";
import { isTrouble } from "./kinds";

/** Beyond this many of a kind, one stands for them all, so that they do not bury the other kinds. */
const MOST_OF_A_KIND = 2;
const PAGE_SIZE = 20;

interface Entry {
  key: string;
  finding: Finding;
  alike: Finding[];
}

/** Each key names what the finding is about, since its text changes with its figures. */
function entriesOf(findings: Finding[], isFolded: boolean): Entry[] {
  const kinds = Map.groupBy(findings, ({ kind }) => kind);
  const seen = new Map<string, number>();
  return findings.flatMap((finding) => {
    const subject = JSON.stringify([finding.kind, finding.queue, finding.route, finding.schedule]);
    seen.set(subject, (seen.get(subject) ?? 0) + 1);
    const key = subject + seen.get(subject);
    const kind = kinds.get(finding.kind) ?? [];
    if (!isFolded || kind.length <= (isTrouble(finding) ? MOST_OF_A_KIND : 1)) return [{ key, finding, alike: [] }];
    return kind[0] === finding ? [{ key, finding, alike: kind.slice(1) }] : [];
  });
}

function List({ entries }: { entries: Entry[] }) {
  const list = useRef<HTMLUListElement>(null);
  return (
    <ul ref={list}>
      {useSteadyOrder(entries, ({ key }) => key, list).map(({ key, finding, alike }) => (
        <FindingItem key={key} finding={finding}>
          {alike.length > 0 && (
            <p>
              <a href={linkWith({ kind: finding.kind })}>{formatNumber(alike.length)} more like this</a>, in{" "}
              {formatNames([...new Set(alike.map(({ queue }) => queue))])}.
            </p>
          )}
        </FindingItem>
      ))}
    </ul>
  );
}

export function Findings({ findings }: { findings: Finding[] }) {
  const { kind } = useAddress().query;
  const chosen = findings.filter((finding) => finding.kind === kind);
  if (findings.length === 0) return null;
  return (
    <section class="panel findings" aria-label="Findings" tabIndex={-1}>
      {chosen.length > 0 && (
        <p class="panel-head">
          Only one kind is shown. <a href={linkWith({ kind: "", findings: "" })}>Show every kind</a>
        </p>
      )}
      <Paged
        items={chosen.length > 0 ? entriesOf(chosen, false) : entriesOf(findings, true)}
        size={PAGE_SIZE}
        parameter="findings"
      >
        {(entries) => <List entries={entries} />}
      </Paged>
    </section>
  );
}
