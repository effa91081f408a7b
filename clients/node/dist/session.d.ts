import type { ConnectionSettings } from "./connection.js";
import { type Handler } from "./handler.js";
export interface SessionOptions {
    concurrency: number;
    shutdownTimeout: number;
    logger: {
        info(text: string): void;
        warn(text: string): void;
    };
}
export declare class Session {
    #private;
    constructor(handlers: ReadonlyMap<string, Handler>, settings: ConnectionSettings, options: SessionOptions);
    serve(): Promise<void>;
    stop(now?: boolean): void;
}
