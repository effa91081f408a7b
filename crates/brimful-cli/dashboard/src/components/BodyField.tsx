import { fromBase64, toText } from "../lib/bytes";
import { Select, TextArea } from "./Form";

/** A body as it is being typed. */
export interface Draft {
  text: string;
  /** A text area keeps only LF, so CRLF is put back on the way out. */
  encoding: keyof typeof ENCODINGS;
}

const ENCODINGS = { text: "Text", crlf: "Text with CRLF line ends", base64: "Base64" };

export function bytesOf({ text, encoding }: Draft) {
  if (encoding !== "base64")
    return new TextEncoder().encode(encoding === "crlf" ? text.replaceAll("\n", "\r\n") : text);
  try {
    return fromBase64(text);
  } catch {
    throw new Error("The body is not valid Base64.");
  }
}

/** The most readable draft that gives the same bytes back. */
export function draftOf(base64: string): Draft {
  const text = toText(fromBase64(base64));
  if (text === null) return { text: base64, encoding: "base64" };
  if (!text.includes("\r")) return { text, encoding: "text" };
  const hasOnlyCrlf = !/[\r\n]/.test(text.replaceAll("\r\n", ""));
  return hasOnlyCrlf ? { text: text.replaceAll("\r", ""), encoding: "crlf" } : { text: base64, encoding: "base64" };
}

export const BodyField = ({
  label,
  draft,
  onDraft,
}: {
  label: string;
  draft: Draft;
  onDraft: (draft: Draft) => void;
}) => (
  <>
    <TextArea label={label} value={draft.text} onValue={(text) => onDraft({ ...draft, text })} />
    <div class="fields">
      <Select
        label="Written as"
        options={ENCODINGS}
        value={draft.encoding}
        onValue={(encoding) => onDraft({ ...draft, encoding: encoding as Draft["encoding"] })}
      />
    </div>
  </>
);
