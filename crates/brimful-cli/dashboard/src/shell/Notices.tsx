import type { Tone } from "../components/Badge";
import { Icon } from "../components/Icon";
import { Prose } from "../components/Prose";
import { Store, useStore } from "../lib/store";

const SUCCESS_MS = 10_000;
const MOST_SHOWN = 3;

export interface Notice {
  tone: Tone;
  text: string;
  link?: { label: string; href: string };
}

const notices = new Store<(Notice & { id: number })[]>([]);
let lastId = 0;

/** A success goes after a while. Anything else stays until it is dismissed. */
export function notify(notice: Notice) {
  const shown = { ...notice, id: ++lastId };
  notices.set([...notices.get(), shown].slice(-MOST_SHOWN));
  if (notice.tone === "good") setTimeout(() => notices.remove(shown), SUCCESS_MS);
}

export const clearNotices = () => notices.set([]);

export const Notices = () => (
  <div class="notices" role="log" aria-label="Results">
    {useStore(notices).map((notice) => (
      <div key={notice.id} class={`notice ${notice.tone}`}>
        <Icon name={notice.tone} />
        <p>
          <Prose text={notice.text} /> {notice.link && <a href={notice.link.href}>{notice.link.label}</a>}
        </p>
        <button type="button" aria-label="Dismiss" onClick={() => notices.remove(notice)}>
          <Icon name="close" />
        </button>
      </div>
    ))}
  </div>
);
