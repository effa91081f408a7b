import { useEffect, useState } from "preact/hooks";
import { ApiError, type Options, messageOf, request } from "../api/client";
import { FRESH_SECONDS, useFreshness } from "./freshness";

/** For what scans a broker. */
export const SLOW = { seconds: 10 };
/** For what reads bodies, or an hour of points. */
export const MODERATE = { seconds: 4 };
/** A slow poll is not late until its answer has had this long to arrive. */
const ANSWER_SECONDS = 3;

export interface Polled<T> {
  data?: T;
  error?: ApiError;
}

interface PollOptions<T> {
  /** The pause between reads. With null it reads once, and then only after an action. */
  seconds?: number | null;
  timeout?: number;
  read?: (url: string, options: Options) => Promise<T>;
}

const reloads = new Set<() => Promise<void>>();

export const reloadAll = () => Promise.all([...reloads].map((reload) => reload()));

/** Keeps reading `url`. After a failure the last data stays, and is marked as stale under the name `what`. */
export function usePoll<T>(what: string, url: string, options: PollOptions<T> = {}): Polled<T> {
  const { seconds = 2, timeout, read = request } = options;
  const [state, setState] = useState<Polled<T> & { url?: string; at?: number }>({});

  useEffect(() => {
    let timer: number | undefined;
    let reading: AbortController | undefined;
    const stop = () => {
      clearTimeout(timer);
      reading?.abort();
    };
    async function load() {
      // An answer from before an action must not arrive after one that shows its effect.
      stop();
      const { signal } = (reading = new AbortController());
      const began = Date.now();
      let pause = (seconds ?? 0) * 1000;
      try {
        const data = await read(url, { signal, timeout });
        if (signal.aborted) return;
        setState({ url, data, at: Date.now() });
        // An open page must not keep a struggling broker busy.
        pause = Math.max(pause, 2 * (Date.now() - began));
      } catch (thrown) {
        if (signal.aborted) return;
        const error = thrown instanceof ApiError ? thrown : new ApiError(messageOf(thrown));
        setState((last) => (last.url === url && !error.isRefusal ? { ...last, error } : { url, error }));
      }
      if (seconds !== null) timer = setTimeout(loadIfSeen, pause);
    }
    const loadIfSeen = () => document.hidden || seconds === null || load();

    void load();
    reloads.add(load);
    document.addEventListener("visibilitychange", loadIfSeen);
    return () => {
      stop();
      reloads.delete(load);
      document.removeEventListener("visibilitychange", loadIfSeen);
    };
  }, [url, seconds, timeout, read]);

  const { data, error, at } = state.url === url ? state : ({} as typeof state);
  const freshSeconds = Math.max(FRESH_SECONDS, (seconds ?? 0) + ANSWER_SECONDS);
  useFreshness({ what, at, failure: error?.isRefusal ? undefined : error?.message, freshSeconds });
  return { data, error };
}
