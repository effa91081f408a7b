// The address holds all that chooses a view, so that any view can be shared.

import { Store, useStore } from "./store";
import { type Query, joinUrl } from "./url";

function read(): { path: string[]; query: Query } {
  const [path = "", ...search] = location.hash.replace(/^#\/?/, "").split("?");
  const query = Object.fromEntries(new URLSearchParams(search.join("?")));
  return { path: path.split("/").filter(Boolean).map(decode), query };
}

function decode(segment: string) {
  try {
    return decodeURIComponent(segment);
  } catch {
    return segment;
  }
}

const address = new Store(read());
addEventListener("hashchange", () => address.set(read()));

export const useAddress = () => useStore(address);

export const link = (path: string[], query?: Query) => `#/${joinUrl(path, query)}`;
export const queueLink = (queue: string, tab?: string, query?: Query) =>
  link(tab ? ["queues", queue, tab] : ["queues", queue], query);
export const messageLink = (queue: string, id: string) => link(["queues", queue, "messages", id]);

/** The present address, with these parameters changed. */
export const linkWith = (changes: Query) => link(address.get().path, { ...address.get().query, ...changes });

export const go = (href: string) => location.assign(href);

/** Leaves no entry for the Back button. */
export function replace(href: string) {
  history.replaceState(null, "", href);
  address.set(read());
}
