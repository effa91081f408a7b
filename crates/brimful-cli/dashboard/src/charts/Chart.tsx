import type { TargetedPointerEvent } from "preact";
import { useState } from "preact/hooks";
import { UNKNOWN, formatMinute, formatTime } from "../lib/format";
import { percent } from "../lib/numbers";
import { peakOf, roundUp } from "./paths";
import { Plot, type Series } from "./Plot";

interface Props {
  title: string;
  series: (Series & { name: string })[];
  /** The time of each point. */
  times: number[];
  format: (value: number) => string;
}

export function Chart({ title, series, times, format }: Props) {
  const [pointer, setPointer] = useState<number>();
  const last = times.length - 1;
  const index = pointer === undefined ? undefined : Math.round(pointer * last);
  const top = roundUp(peakOf(series.flatMap(({ values }) => values)));
  const [from, to] = [times[0], times[last]].map((time) => formatMinute(time ?? 0));
  const peaks = series.map(({ name, values }) => `${name} peaked at ${format(peakOf(values))}.`);

  const follow = ({ currentTarget, clientX }: TargetedPointerEvent<HTMLElement>) => {
    const { left, width } = currentTarget.getBoundingClientRect();
    setPointer(Math.min(1, Math.max(0, (clientX - left) / width)));
  };
  const formatPoint = (value?: number | null) => (typeof value === "number" ? format(value) : UNKNOWN);

  return (
    <figure class="chart">
      <figcaption>
        <b>{title}</b>
        {series.map(({ name, colour, values }) => (
          <span key={name} class={`legend series-${colour}`}>
            {name} {index !== undefined && <b>{formatPoint(values[index])}</b>}
          </span>
        ))}
      </figcaption>
      <div
        class="chart-area"
        role="img"
        aria-label={`${title} from ${from} to ${to}. ${peaks.join(" ")}`}
        onPointerMove={follow}
        onPointerDown={follow}
        onPointerLeave={() => setPointer(undefined)}
      >
        <span class="chart-top">{format(top)}</span>
        <Plot series={series} top={top} />
        {index !== undefined && <span class="chart-cursor" style={{ left: percent(index / last) }} />}
      </div>
      <div class="chart-times" aria-hidden="true">
        <span>{from}</span>
        {index !== undefined && <b>{formatTime(times[index] ?? 0)}</b>}
        <span>{to}</span>
      </div>
    </figure>
  );
}
