export interface Request {
    method: "GET" | "POST";
    path: string;
    timeout: number;
    headers?: Record<string, string>;
    body?: Uint8Array;
    signal?: AbortSignal | undefined;
    /** Whether it must not be sent again once a server may have got it. */
    isOnce?: boolean;
    /** A further status that is temporary for this request. */
    retriesOn?: number;
    /** No retry begins after this `performance.now()`. */
    endsAt?: number;
}
export interface Reply {
    /** `undefined` if there was no reply. */
    status: number | undefined;
    body: Buffer;
    /** Set unless the request succeeded. */
    problem: string | undefined;
    isTemporary: boolean;
    wasSent: boolean;
}
export declare function checked({ status, body, problem }: Reply): Buffer;
export declare function percentEncoded(text: string): string;
export declare function pathOf(...parts: string[]): string;
export declare function pause(milliseconds: number, signal: AbortSignal | undefined): Promise<void>;
export declare class Http {
    #private;
    readonly retries: number;
    constructor(urls: string[], headers: Record<string, string>, retries: number);
    /** Each try goes to the next server, and each round of them is followed by a pause. */
    send(request: Request): Promise<Reply>;
}
