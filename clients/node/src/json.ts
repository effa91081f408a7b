// JSON for bodies, results and progress.

const utf8 = new TextDecoder("utf-8", { fatal: true });

/** It skips a byte order mark, and refuses what is not UTF-8. */
export function decode(bytes: Uint8Array): unknown {
  return JSON.parse(utf8.decode(bytes));
}

export function decodeOr(data: Uint8Array): unknown {
  try {
    return decode(data);
  } catch {
    return data;
  }
}

export function encode(value: unknown): string {
  const text = JSON.stringify(value ?? null) as string | undefined;
  if (text === undefined) throw new TypeError(`a ${typeof value} cannot be written as JSON`);
  return text;
}
