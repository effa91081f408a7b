export interface ConnectionSettings {
    urls: string[];
    path: string;
    headers: Record<string, string>;
    hello: unknown;
}
/** `live` holds the number of the open connection, or 0. The main thread can read it ahead of the messages in its queue. */
export type ConnectionData = ConnectionSettings & {
    live: Int32Array;
};
/** A frame names the connection that it is for, since that may have ended meanwhile. */
export type ToConnection = {
    kind: "frame";
    connection: number;
    frame: string;
} | {
    kind: "close";
};
export type FromConnection = {
    kind: "frame";
    frame: ArrayBuffer;
} | {
    kind: "connected";
    connection: number;
    url: string;
    warnings: string[];
} | {
    kind: "disconnected" | "unreachable";
    cause: string;
} | {
    kind: "refused";
    cause: string;
    status: number | undefined;
};
