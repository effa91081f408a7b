import { once } from "node:events";
import { connect, createServer } from "node:net";

/** Passes connections on to `target`, a URL on loopback. Once cut it hangs up on them all, and once stalled it is silent. */
export async function startRelay(t, target) {
  const url = new URL(target);
  const port = Number(url.port);
  const sockets = new Set();
  let state = "open";
  const server = createServer((near) => {
    if (state === "cut") return near.destroy();
    const far = connect(port, "127.0.0.1");
    for (const [from, to] of [
      [near, far],
      [far, near],
    ]) {
      sockets.add(from);
      from.setNoDelay().on("data", (data) => state === "open" && to.write(data));
      from.on("error", () => {}).on("close", () => sockets.delete(from) && to.destroySoon());
    }
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  url.port = server.address().port;

  function cut() {
    state = "cut";
    for (const socket of sockets) socket.destroy();
  }
  t.after(() => server.close() && cut());
  return { url: url.href.replace(/\/$/, ""), cut, stall: () => (state = "stalled"), mend: () => (state = "open") };
}
