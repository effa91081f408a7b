import { useMemo, useState } from "preact/hooks";
import { fromBase64, indentJson, parseJson, toHex, toText } from "../lib/bytes";
import { formatCount } from "../lib/format";
import { Button } from "./Button";
import { Verbatim } from "./Reason";

/** A browser takes seconds to lay out a megabyte. */
const SHOWN_AT_FIRST = 50_000;
const INVISIBLE = /[^\P{C}\n\t]/u;

function viewsOf(base64: string) {
  const bytes = fromBase64(base64);
  const text = toText(bytes);
  const views = new Map<string, () => string>();
  if (text !== null) views.set("As stored", () => text);
  if (text !== null && parseJson(text) instanceof Object) views.set("Indented", () => indentJson(text));
  views.set("Hex", () => toHex(bytes)).set("Base64", () => base64);
  const remark = text === null ? ", not UTF-8" : INVISIBLE.test(text) ? ", with characters that only Hex shows" : "";
  return { views, about: formatCount(bytes.length, "byte") + remark };
}

/** A body or a result, exactly as it is stored. */
export function Bytes({ name, base64 }: { name: string; base64: string }) {
  const { views, about } = useMemo(() => viewsOf(base64), [base64]);
  const [chosen, choose] = useState("");
  const [isWhole, setWhole] = useState(false);
  const [view] = views.has(chosen) ? [chosen] : views.keys();
  const text = useMemo(() => views.get(view ?? "")?.() ?? "", [views, view]);
  return (
    <div class="bytes" role="group" aria-label={name}>
      <div class="row">
        <h3>{name}</h3>
        <span class="quiet">{about}</span>
        <div class="segments">
          {[...views.keys()].map((other) => (
            <button key={other} type="button" aria-pressed={other === view} onClick={() => choose(other)}>
              {other}
            </button>
          ))}
        </div>
      </div>
      {text && <Verbatim text={isWhole ? text : text.slice(0, SHOWN_AT_FIRST)} />}
      {text.length > SHOWN_AT_FIRST && (
        <Button onClick={() => setWhole(!isWhole)}>{isWhole ? "Show only the start" : "Show the rest"}</Button>
      )}
    </div>
  );
}
