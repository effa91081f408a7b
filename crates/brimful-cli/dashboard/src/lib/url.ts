export type Query = Record<string, string | undefined>;

/** Leaves out the parameters that are empty. */
export const compact = (query: Query) =>
  Object.fromEntries(Object.entries(query).filter((entry): entry is [string, string] => Boolean(entry[1])));

export function joinUrl(path: string[], query: Query = {}) {
  const search = new URLSearchParams(compact(query)).toString();
  return path.map(encodeURIComponent).join("/") + (search && `?${search}`);
}
