export type Values = (number | null)[];

/** SVG paths in a box of 100 by 100, whose top is `top`. Where nothing was reported, they have a gap. */
export function pathsOf(values: Values, top: number) {
  const x = (index: number) => ((100 * index) / Math.max(1, values.length - 1)).toFixed(2);
  let [line, area] = ["", ""];
  values.forEach((value, index) => {
    if (value === null) return;
    const point = `${x(index)} ${(100 - (100 * value) / top).toFixed(2)}`;
    const starts = (values[index - 1] ?? null) === null;
    const ends = (values[index + 1] ?? null) === null;
    // "h0" makes a lone point show as a dot.
    line += starts ? `M${point}h0` : `L${point}`;
    area += `${starts ? `M${x(index)} 100` : ""}L${point}${ends ? "V100z" : ""}`;
  });
  return { line, area };
}

export const peakOf = (values: Values) => Math.max(0, ...values.map((value) => value ?? 0));

/** A round number at or above `peak`, whose half is round too. */
export function roundUp(peak: number) {
  if (peak <= 0) return 1;
  const unit = 10 ** Math.floor(Math.log10(peak));
  return unit * ([1, 2, 4, 6, 8].find((step) => step * unit >= peak) ?? 10);
}
