// Whatever shows data reports its age here, so that one bar can mark all that is old.

import { useEffect } from "preact/hooks";
import type { Queue } from "../api/fleet";
import { useTick } from "../lib/clock";
import { formatNames } from "../lib/format";
import { Store, useStore } from "../lib/store";

export const FRESH_SECONDS = 10;

export interface Source {
  /** What it shows, such as "Dead letters". */
  what: string;
  /** When the data was true, by the browser's clock. It is missing if there is no data yet. */
  at?: number;
  /** Why the last try to read it failed. */
  failure?: string;
  freshSeconds: number;
}

const sources = new Store<Source[]>([]);

export function useFreshness({ what, at, failure, freshSeconds }: Source) {
  useEffect(() => {
    const source = { what, at, failure, freshSeconds };
    sources.add(source);
    return () => sources.remove(source);
  }, [what, at, failure, freshSeconds]);
}

export const ageOf = ({ at }: Source) => (at === undefined ? 0 : (Date.now() - at) / 1000);

export function useStaleSources() {
  useTick();
  return useStore(sources).filter((source) => source.failure || ageOf(source) > source.freshSeconds);
}

export const hasOldDepths = (queue: Queue) => queue.depths_age_seconds > FRESH_SECONDS;

/** The server counts a large backlog less often, so a fresh answer may hold old depths. */
export function useDepthsFreshness(queues: Queue[]) {
  const old = queues.filter(hasOldDepths);
  const oldest = Math.max(...old.map((queue) => queue.depths_age_seconds));
  useFreshness({
    what: `Depths of ${formatNames(old.map((queue) => queue.name))}`,
    at: old.length > 0 ? Date.now() - oldest * 1000 : undefined,
    freshSeconds: FRESH_SECONDS,
  });
}
