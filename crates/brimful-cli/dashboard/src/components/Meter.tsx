import { formatNumber } from "../lib/format";
import { percent } from "../lib/numbers";

/** How many of some slots are taken. */
export const Meter = ({ used, of }: { used: number; of: number }) => (
  <span class="meter">
    <span>
      {formatNumber(used)} <span class="quiet">of {formatNumber(of)}</span>
    </span>
    <span class="track">
      <span style={{ width: percent(of > 0 ? Math.min(1, used / of) : 0) }} />
    </span>
  </span>
);
