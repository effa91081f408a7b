/** The sum of the values that are known, or null if there are some and none is. */
export function total<T>(items: T[], valueOf: (item: T) => number | null) {
  const known = items.map(valueOf).filter((value) => value !== null);
  return known.length === 0 && items.length > 0 ? null : sum(known, (value) => value);
}

export const sum = <T>(items: T[], valueOf: (item: T) => number) => items.reduce((all, it) => all + valueOf(it), 0);

export const percent = (share: number) => `${(100 * share).toFixed(2)}%`;
