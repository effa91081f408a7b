import { Store, useStore } from "./store";

const tick = new Store(0);
setInterval(() => tick.set(tick.get() + 1), 1000);

let serverLead = 0;

/** "Ago" goes by the server's clock, since the browser's may be wrong. */
export function setServerTime(now: string) {
  serverLead = Date.parse(now) - Date.now();
}

export const secondsSince = (at: string) => (Date.now() + serverLead - Date.parse(at)) / 1000;

/** Renders the component again every second. */
export const useTick = () => void useStore(tick);
