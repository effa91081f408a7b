import { once } from "node:events";
import WebSocket from "ws";

/** A worker that takes up to `credit` runs, and finishes none. */
export async function startWorker(t, server, queue, { credit, ...hello }) {
  const socket = new WebSocket(`${server.url.replace("http", "ws")}/v1/workers?queue=${queue}&version=1`);
  await once(socket, "open");
  socket.on("error", () => {});
  socket.send(JSON.stringify({ hello }));
  socket.send(JSON.stringify({ credit }));
  const heartbeat = setInterval(() => socket.send("{}"), 1000);
  t.after(() => {
    clearInterval(heartbeat);
    socket.terminate();
  });
}
