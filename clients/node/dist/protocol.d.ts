export declare const MAX_RESULT_BYTES: number;
export declare const MAX_PROGRESS_BYTES = 4096;
export declare const MAX_REASON_BYTES = 4096;
export declare const MAX_CREDIT = 10000;
export interface MessageHead {
    id: string;
    type?: string;
    key?: string;
    attempt: number;
    headers?: Record<string, string>;
    size: number;
}
export interface RunHead {
    ref: number;
    route: string;
    run: number;
    deadline: number;
    messages: MessageHead[];
    trace?: Record<string, string>;
    keeps_result?: boolean;
}
export interface ServerHead {
    welcome?: {
        warnings: string[];
    };
    runs?: RunHead[];
    cancel?: number[];
    credit?: number;
    error?: string;
}
export interface Failure {
    kind: "retry" | "permanent" | "unavailable" | "release";
    reason?: string;
    wait_ms?: number | undefined;
}
export interface Report {
    ref: number;
    done?: boolean;
    index?: number;
    result?: string;
    failure?: Failure;
}
/** A frame's head, and where its bodies start. */
export declare function readFrame(frame: Buffer): [ServerHead, number];
/** Packs reports, each already JSON, into frames. */
export declare function reportFrames(reports: string[]): Generator<string>;
