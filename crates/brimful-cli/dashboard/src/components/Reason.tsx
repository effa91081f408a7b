import { gistOf } from "../lib/format";

const LONGEST_GIST = 160;

function shorten(reason: string) {
  const gist = gistOf(reason);
  return gist.length > LONGEST_GIST ? `${gist.slice(0, LONGEST_GIST)}…` : gist;
}

/** Users' text in full. It may scroll, so the keyboard must be able to reach it. */
export const Verbatim = ({ text }: { text: string }) => <pre tabIndex={0}>{text}</pre>;

/** The line of an error that says most. */
export const Gist = ({ text }: { text: string }) => <samp>{shorten(text)}</samp>;

/** The same, with the rest of the error on request. */
export function Reason({ text }: { text: string }) {
  if (shorten(text) === text.trim()) return <Gist text={text} />;
  return (
    <details class="reason">
      <summary>
        <Gist text={text} />
      </summary>
      <Verbatim text={text} />
    </details>
  );
}
