// The frames of the worker protocol, as docs/worker-protocol.md describes them.
export const MAX_RESULT_BYTES = 256 * 1024;
export const MAX_PROGRESS_BYTES = 4096;
export const MAX_REASON_BYTES = 4096;
export const MAX_CREDIT = 10_000;
/** A frame is cut once it has this many characters. At 3 bytes each, one more report still fits the server's 2 MiB. */
const FULL_FRAME_LENGTH = 300_000;
const NEWLINE = 10;
/** A frame's head, and where its bodies start. */
export function readFrame(frame) {
    const end = frame.indexOf(NEWLINE);
    return [JSON.parse(frame.toString("utf8", 0, end)), end + 1];
}
/** Packs reports, each already JSON, into frames. */
export function* reportFrames(reports) {
    let frame = "";
    for (const report of reports) {
        frame += frame ? `,${report}` : report;
        if (frame.length >= FULL_FRAME_LENGTH) {
            yield `{"reports":[${frame}]}`;
            frame = "";
        }
    }
    if (frame)
        yield `{"reports":[${frame}]}`;
}
