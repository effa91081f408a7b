// The connection thread: it keeps a worker's WebSocket open, and relays its frames.
// A handler can block the main event loop for minutes, and no heartbeat would then be sent from there.
import { once } from "node:events";
import { json } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { parentPort, workerData } from "node:worker_threads";
import WebSocket from "ws";
import { readFrame } from "./protocol.js";
import { backoff } from "./settings.js";
const HEARTBEAT_INTERVAL_MS = 1000;
/** Less than the server's 8 seconds, so that handlers are told to stop before their messages go to another worker. */
const SILENCE_TIMEOUT_MS = 6000;
/** A connection that lasted this long starts the backoff anew. */
const STABLE_AFTER_MS = 5000;
const SERVER_HEARTBEAT = Buffer.from("{}\n");
const NORMAL_CLOSURE = 1000;
const port = parentPort;
const settings = workerData;
let current;
let connections = 0;
let isClosing = false;
function tell(message) {
    port.postMessage(message, message.kind === "frame" ? [message.frame] : []);
}
/** Relays one connection, from its start to its end. */
async function connect(url) {
    const options = { headers: settings.headers, perMessageDeflate: false, maxPayload: 0 };
    const socket = new WebSocket(url.replace(/^http/, "ws") + settings.path, options);
    let ending;
    const end = (why) => {
        ending ??= why;
        socket.terminate();
    };
    const silent = { cause: `it was silent for ${SILENCE_TIMEOUT_MS / 1000}s` };
    const silence = setTimeout(end, SILENCE_TIMEOUT_MS, silent);
    let heardAt = performance.now();
    const heartbeats = setInterval(() => socket === current && socket.send("{}"), HEARTBEAT_INTERVAL_MS);
    socket.on("error", (error) => end({ cause: error.message || String(error.code) }));
    socket.on("unexpected-response", (_, response) => void refusalOf(response).then(end));
    socket.on("open", () => socket.send(JSON.stringify({ hello: settings.hello })));
    socket.on("message", (frame) => {
        // If the process was suspended, the frame's messages may have gone elsewhere meanwhile.
        if (performance.now() - heardAt > SILENCE_TIMEOUT_MS)
            return end(silent);
        heardAt = performance.now();
        silence.refresh();
        if (socket === current) {
            // This never waits for the main thread. The worker's credit bounds what can pile up.
            if (!frame.equals(SERVER_HEARTBEAT))
                tell({ kind: "frame", frame: new Uint8Array(frame).buffer });
            return;
        }
        try {
            const [{ welcome, error }] = readFrame(frame);
            if (!welcome)
                return end({ cause: String(error), isRefusal: true });
            current = socket;
            Atomics.store(settings.live, 0, ++connections);
            tell({ kind: "connected", connection: connections, url, warnings: welcome.warnings });
        }
        catch {
            end({ cause: "what answered is not Brimful" });
        }
    });
    await new Promise((resolve) => socket.once("close", resolve));
    clearTimeout(silence);
    clearInterval(heartbeats);
    const wasWelcomed = socket === current;
    current = undefined;
    Atomics.store(settings.live, 0, 0);
    return { wasWelcomed, cause: "the server closed it", ...ending };
}
async function refusalOf(response) {
    const status = response.statusCode ?? 0;
    const isProblem = response.headers["content-type"] === "application/problem+json";
    const problem = (isProblem ? await json(response).catch(() => null) : null);
    const isRefusal = status >= 400 && status < 500 && status !== 408 && status !== 429;
    return { cause: problem?.detail ?? `HTTP ${status}`, isRefusal, status };
}
/** Tries each server in turn. It gives up only if all of them refuse a worker that has never connected. */
async function stayConnected() {
    const told = new Set();
    for (let failures = 1;; failures++) {
        let refusals = 0;
        for (const url of settings.urls) {
            const began = performance.now();
            const { wasWelcomed, cause: why, isRefusal, status } = await connect(url);
            if (isClosing)
                return;
            if (wasWelcomed) {
                tell({ kind: "disconnected", cause: `lost the connection to ${url}: ${why}` });
                told.clear();
                if (performance.now() - began > STABLE_AFTER_MS)
                    failures = 1;
                continue;
            }
            const cause = isRefusal ? `${url} refused this worker: ${why}` : `cannot connect to ${url}: ${why}`;
            if (isRefusal && connections === 0 && ++refusals === settings.urls.length) {
                return tell({ kind: "refused", cause, status });
            }
            if (!told.has(cause))
                tell({ kind: "unreachable", cause });
            told.add(cause);
        }
        await sleep(backoff(failures));
    }
}
async function close() {
    isClosing = true;
    if (current) {
        current.close(NORMAL_CLOSURE);
        await once(current, "close").catch(() => { });
    }
    // In a thread, this ends only the thread.
    process.exit();
}
port.on("message", (message) => {
    if (message.kind === "close")
        void close();
    else if (message.connection === connections)
        current?.send(message.frame);
});
await stayConnected();
