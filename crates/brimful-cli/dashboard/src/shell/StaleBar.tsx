import { Badge } from "../components/Badge";
import { Icon } from "../components/Icon";
import { type Source, ageOf, useStaleSources } from "../hooks/freshness";
import { WHOLE_PAGE } from "../hooks/overview";
import { formatDuration } from "../lib/format";

export function Liveness({ isDraining }: { isDraining: boolean }) {
  if (useStaleSources().length > 0) return <Badge tone="warn" label="Stale" />;
  return isDraining ? <Badge tone="warn" label="Draining" /> : <Badge tone="good" label="Live" />;
}

const describe = (source: Source) =>
  `${source.what}: ${source.at === undefined ? "not loaded" : `${formatDuration(ageOf(source))} old`}.`;

export function StaleBar() {
  const all = useStaleSources().sort((a, b) => a.what.localeCompare(b.what));
  const whole = all.filter(({ what }) => what === WHOLE_PAGE);
  const stale = whole.length > 0 ? whole : all;
  const failure = stale.find((source) => source.failure)?.failure;
  const tone = failure || whole.length > 0 ? "bad" : "warn";
  return (
    <div role="status" aria-label="Freshness" aria-atomic="false">
      {stale.length > 0 && (
        <p class={`stale-bar ${tone}`}>
          <Icon name={tone} />
          <span>
            <b>Stale.</b> {/* A screen reader should not count the seconds aloud. */}
            <span aria-live="off">{stale.map(describe).join(" ")}</span> {failure}
          </span>
        </p>
      )}
    </div>
  );
}
