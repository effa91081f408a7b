import { AsyncLocalStorage } from "node:async_hooks";
import type { Job } from "./job.js";
import { type RunHead } from "./protocol.js";
/** The trace headers of the running handler, which whatever it publishes carries on. */
export declare const currentTrace: AsyncLocalStorage<Record<string, string>>;
export declare function encodeProgress(value: unknown): string;
export declare class Run {
    #private;
    readonly head: RunHead;
    readonly bodies: Buffer[];
    readonly onProgress: () => void;
    /** Why it was cancelled, if it was. */
    cancellation: DOMException | undefined;
    /** The latest that has not been sent, by index. */
    progress: Map<number, string> | undefined;
    constructor(head: RunHead, bodies: Buffer[], onProgress: () => void);
    get signal(): AbortSignal;
    cancel(why: string): void;
    takeProgress(): string[];
}
export declare class RunJob implements Job {
    #private;
    readonly id: string;
    readonly type: string | null;
    readonly key: string | null;
    readonly attempt: number;
    readonly headers: Record<string, string>;
    readonly run: number;
    readonly deadline: number;
    readonly trace: Record<string, string>;
    constructor(run: Run, index: number);
    get signal(): AbortSignal;
    readonly progress: (value: unknown) => void;
}
