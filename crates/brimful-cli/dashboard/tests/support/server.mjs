import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { end, launch } from "./programs.mjs";

export const TOKEN = "open-sesame";

/** Servers that start in one folder share its SQLite file. */
export async function startServer(t, folder, settings, env = {}) {
  const file = join(folder, `${randomUUID()}.yml`);
  writeFileSync(file, JSON.stringify({ ...settings, server: { listen: "127.0.0.1:0", ...settings.server } }));
  const options = { cwd: folder, env };
  const { child, found: url } = await launch("brimful", ["serve", "--config", file], /listening on (\S+)/, options);
  const kill = () => end(child, () => child.kill("SIGKILL"));
  t.after(kill);

  async function call(method, path, body, headers) {
    const response = await fetch(url + path, {
      method,
      body,
      headers: { ...headers, Authorization: `Bearer ${TOKEN}` },
    });
    const text = await response.text();
    assert.ok(response.ok, `${method} ${path} gave ${response.status}: ${text}`);
    return JSON.parse(text);
  }
  const get = (path) => call("GET", path);
  const post = (path, body) => call("POST", path, JSON.stringify(body));
  const pathOf = (queue) => `/v1/queues/${encodeURIComponent(queue)}`;

  return {
    url,
    port: new URL(url).port,
    kill,
    ended: once(child, "exit"),
    signal: (name) => child.kill(name),
    call,
    get,
    post,
    depths: (queue) => get(pathOf(queue)),
    message: (queue, id) => get(`${pathOf(queue)}/messages/${id}`),
    /** Takes entries of the batch route, and gives their ids. */
    async publish(queue, ...entries) {
      const { results } = await post(`${pathOf(queue)}/batch`, entries);
      return results.map(({ id, error }) => id ?? assert.fail(error));
    },
  };
}
