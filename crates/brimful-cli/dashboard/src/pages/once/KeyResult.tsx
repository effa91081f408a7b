import { type Options, requestBytes } from "../../api/client";
import { v1 } from "../../api/urls";
import { Bytes } from "../../components/Bytes";
import { Loaded } from "../../components/Loaded";
import { Panel } from "../../components/Panel";
import { MODERATE, usePoll } from "../../hooks/poll";
import { toBase64 } from "../../lib/bytes";
import { ForgetButton } from "./ForgetButton";

const read = async (url: string, options: Options) => toBase64(await requestBytes(url, options));

/** Asks for the key itself, since a list by prefix may be too long to reach it. */
export function KeyResult({ name, onceKey }: { name: string; onceKey: string }) {
  const result = usePoll("The result", v1(["once", name, onceKey]), { ...MODERATE, read });
  return (
    <Panel
      title={`Key ${onceKey}`}
      actions={result.data !== undefined && <ForgetButton name={name} onceKey={onceKey} />}
    >
      {result.error?.status === 404 ? (
        <p class="empty">This exact key has no result.</p>
      ) : (
        <Loaded from={result}>
          {(base64) => (
            <div class="padded">
              <Bytes name="Result" base64={base64} />
            </div>
          )}
        </Loaded>
      )}
    </Panel>
  );
}
