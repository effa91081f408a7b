import { type Values, pathsOf, peakOf } from "./paths";

export interface Series {
  values: Values;
  colour: "accent" | "bad" | "second";
}

export const Plot = ({ series, top }: { series: Series[]; top: number }) => (
  <svg class="plot" viewBox="0 0 100 100" preserveAspectRatio="none" aria-hidden="true">
    {series.map(({ values, colour }) => {
      const { line, area } = pathsOf(values, top);
      return (
        <g key={colour} class={`series-${colour}`}>
          <path class="area" d={area} />
          <path class="line" d={line} />
        </g>
      );
    })}
  </svg>
);

export const Sparkline = ({ values }: { values: Values }) => (
  <span class="sparkline">
    <Plot series={[{ values, colour: "accent" }]} top={peakOf(values) || 1} />
  </span>
);
