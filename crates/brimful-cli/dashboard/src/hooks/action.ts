import { useRef, useState } from "preact/hooks";
import { messageOf } from "../api/client";
import { type Notice, notify } from "../shell/Notices";
import { reloadAll } from "./poll";

/** Two presses of a key in quick succession are a slip, however fast the server answers. */
const SHORTEST_MS = 400;
const LONGEST_RELOAD_MS = 2000;

/** It gives what to tell the user, or nothing if they backed out. */
export type Action = () => Promise<Notice | string | undefined>;

const sleep = (ms: number) => new Promise((done) => setTimeout(done, ms));

/** Runs one control's actions, one at a time, and shows each result or error. `name` starts an error's text. */
export function useAction(name: string) {
  const [isBusy, setBusy] = useState(false);
  // State changes only at the next render, which may come after a second event.
  const isRunning = useRef(false);

  async function run(action: Action) {
    if (isRunning.current) return;
    setBusy((isRunning.current = true));
    const shortest = sleep(SHORTEST_MS);
    const outcome = await action().catch((error): Notice => ({ tone: "bad", text: `${name}: ${messageOf(error)}` }));
    if (outcome) {
      notify(typeof outcome === "string" ? { tone: "good", text: outcome } : outcome);
      await Promise.all([shortest, Promise.race([reloadAll(), sleep(LONGEST_RELOAD_MS)])]);
    }
    setBusy((isRunning.current = false));
  }
  return { run, isBusy };
}
