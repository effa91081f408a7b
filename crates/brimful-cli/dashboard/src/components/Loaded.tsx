import type { ComponentChildren } from "preact";
import type { Polled } from "../hooks/poll";
import { Callout } from "./Callout";
import { Refused } from "./Page";
import { Prose } from "./Prose";

interface Props<T> {
  from: Polled<T>;
  children: (data: T) => ComponentChildren;
}

/** Shows the data, or why there is none. */
export function Loaded<T>({ from: { data, error }, children }: Props<T>) {
  if (data !== undefined) return <>{children(data)}</>;
  if (!error) return <p class="empty loading">Loading…</p>;
  return (
    <Callout tone={error.isRefusal ? "plain" : "bad"}>
      <Prose text={error.message} />
    </Callout>
  );
}

/** The same for the subject of a whole page. */
export const LoadedPage = <T,>(props: Props<T>) =>
  props.from.error?.isRefusal ? <Refused error={props.from.error} /> : <Loaded {...props} />;
