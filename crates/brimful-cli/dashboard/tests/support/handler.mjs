import { once } from "node:events";
import { createServer } from "node:http";
import { buffer } from "node:stream/consumers";

function ordersIn(body) {
  try {
    return JSON.parse(body) ?? {};
  } catch {
    return {};
  }
}

/** A body tells the handler how to answer it, with `status`, `reply` or `hang`, until the handler is mended. */
export async function startHandler(t) {
  let isMended = false;
  const handled = [];
  const server = createServer(async (request, response) => {
    const body = await buffer(request).catch(() => null);
    if (!body) return;
    const { status = 200, reply = "", hang } = isMended ? {} : ordersIn(body);
    if (hang) return;
    if (status === 200) handled.push(body.toString());
    response.writeHead(status).end(reply);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.after(() => server.close().closeAllConnections());
  return { route: { http: `http://127.0.0.1:${server.address().port}/` }, handled, mend: () => (isMended = true) };
}
