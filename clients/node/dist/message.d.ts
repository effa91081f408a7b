/** A message at one moment. `body` and `result` are decoded if they are JSON, and are otherwise bytes. */
export interface Message {
    id: string;
    type: string | null;
    key: string | null;
    priority: "high" | "normal" | "low";
    state: "ready" | "delayed" | "blocked" | "held" | "running" | "done" | "cancelled" | "dead";
    attempts: number;
    publishedAt: Date | null;
    dueAt: Date | null;
    finishedAt: Date | null;
    lastError: string | null;
    progress: unknown;
    headers: Record<string, string>;
    body: unknown;
    result: unknown;
    /** Whether the result was over the server's limit, so that only its start was kept. */
    resultCut: boolean;
}
export declare function readMessage(json: unknown): Message;
