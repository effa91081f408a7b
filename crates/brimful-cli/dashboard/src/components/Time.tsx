import { secondsSince, useTick } from "../lib/clock";
import { UNKNOWN, formatDuration, formatTime } from "../lib/format";

export function Elapsed({ since }: { since: string }) {
  useTick();
  return <>{formatDuration(secondsSince(since))}</>;
}

/** "3 min ago", or "in 20 s". */
export function Relative({ at }: { at: string | null }) {
  useTick();
  if (!at) return <>{UNKNOWN}</>;
  const seconds = secondsSince(at);
  return (
    <time dateTime={at} title={formatTime(at)}>
      {seconds <= -1 ? `in ${formatDuration(-seconds)}` : seconds < 1 ? "now" : `${formatDuration(seconds)} ago`}
    </time>
  );
}

/** The time with its zone, and how far off it is. */
export function Time({ at }: { at: string | null }) {
  if (!at) return <>{UNKNOWN}</>;
  return (
    <span class="time">
      <time dateTime={at}>{formatTime(at)}</time>{" "}
      <span class="quiet">
        <Relative at={at} />
      </span>
    </span>
  );
}
