/** A timer that is set for longer fires at once. */
export declare const LONGEST_TIMER_MS: number;
export interface ServerOptions {
    /** One server or several. By default BRIMFUL_URL, or http://127.0.0.1:7700. */
    url?: string | readonly string[] | undefined;
    /** By default BRIMFUL_TOKEN. */
    token?: string | undefined;
}
/** Errors quote no URL, since a wrong one may hold a secret. */
export declare function serverUrls(given?: ServerOptions["url"]): string[];
export declare function isPrintableAscii(text: string): boolean;
export declare function authorization(given?: string): Record<string, string>;
export declare function milliseconds(name: string, value: number): number;
/** The pause after this many failures in a row. Jitter keeps many callers from coming back together. */
export declare function backoff(failures: number): number;
