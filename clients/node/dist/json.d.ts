/** It skips a byte order mark, and refuses what is not UTF-8. */
export declare function decode(bytes: Uint8Array): unknown;
export declare function decodeOr(data: Uint8Array): unknown;
export declare function encode(value: unknown): string;
