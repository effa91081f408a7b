import { type Report } from "./protocol.js";
import { type Run } from "./run.js";
import { type Schema } from "./schema.js";
export interface Handler {
    call: (body: unknown, job: unknown) => unknown;
    isBatch: boolean;
    raw?: boolean | undefined;
    schema?: Schema<unknown> | undefined;
}
/** It never rejects. The last report ends the run. */
export declare function runSingle(handler: Handler, run: Run): Promise<Report[]>;
/** As `runSingle`. A body that does not decode fails alone. */
export declare function runBatch(handler: Handler, run: Run): Promise<Report[]>;
