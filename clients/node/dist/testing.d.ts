import type { Job } from "./job.js";
/** A job that belongs to no server. A handler is a plain function, so a test calls it with one of these. */
export declare class FakeJob implements Job {
    #private;
    readonly id: string;
    readonly type: string | null;
    readonly key: string | null;
    readonly attempt: number;
    readonly headers: Readonly<Record<string, string>>;
    readonly run: number;
    readonly deadline: number;
    readonly trace: Readonly<Record<string, string>>;
    /** Each value that was given to `progress`, as it would come back from the server. */
    readonly reported: unknown[];
    readonly signal: AbortSignal;
    constructor(fields?: Partial<Pick<Job, "id" | "type" | "key" | "attempt" | "headers">>);
    readonly progress: (value: unknown) => void;
    /** Aborts `signal`. */
    cancel(): void;
}
