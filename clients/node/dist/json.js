// JSON for bodies, results and progress.
const utf8 = new TextDecoder("utf-8", { fatal: true });
/** It skips a byte order mark, and refuses what is not UTF-8. */
export function decode(bytes) {
    return JSON.parse(utf8.decode(bytes));
}
export function decodeOr(data) {
    try {
        return decode(data);
    }
    catch {
        return data;
    }
}
export function encode(value) {
    const text = JSON.stringify(value ?? null);
    if (text === undefined)
        throw new TypeError(`a ${typeof value} cannot be written as JSON`);
    return text;
}
