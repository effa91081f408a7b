import { createContext } from "preact";
import { useContext } from "preact/hooks";
import type { Overview } from "../api/fleet";
import { useStaleSources } from "./freshness";

/** The name under which the overview's age is reported. Every page rests on it. */
export const WHOLE_PAGE = "This page";

export const OverviewContext = createContext<Overview | undefined>(undefined);

export function useOverview() {
  const overview = useContext(OverviewContext);
  if (!overview) throw new Error("a page was shown before the overview had loaded");
  return overview;
}

export const useQueue = (name: string) => useOverview().queues.find((queue) => queue.name === name);

export const useIsOutOfTouch = () => useStaleSources().some(({ what }) => what === WHOLE_PAGE);
