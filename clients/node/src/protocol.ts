// The frames of the worker protocol, as docs/worker-protocol.md describes them.

export const MAX_RESULT_BYTES = 256 * 1024;
export const MAX_PROGRESS_BYTES = 4096;
export const MAX_REASON_BYTES = 4096;
export const MAX_CREDIT = 10_000;
/** What the dashboard shows as a worker's version. */
export const CLIENT = "node 0.1.1";
/** A frame is cut once it has this many characters. At 3 bytes each, one more report still fits the server's 2 MiB. */
const FULL_FRAME_LENGTH = 300_000;
const NEWLINE = 10;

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
  welcome?: { warnings: string[] };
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
export function readFrame(frame: Buffer): [ServerHead, number] {
  const end = frame.indexOf(NEWLINE);
  return [JSON.parse(frame.toString("utf8", 0, end)) as ServerHead, end + 1];
}

/** Packs reports, each already JSON, into frames. */
export function* reportFrames(reports: string[]): Generator<string> {
  let frame = "";
  for (const report of reports) {
    frame += frame ? `,${report}` : report;
    if (frame.length >= FULL_FRAME_LENGTH) {
      yield `{"reports":[${frame}]}`;
      frame = "";
    }
  }
  if (frame) yield `{"reports":[${frame}]}`;
}
