import type { Content } from "../../api/messages";
import { Bytes } from "../../components/Bytes";
import { Facts } from "../../components/Stats";

export function MessageContent({ content }: { content: Content }) {
  const headers = Object.entries(content.headers);
  return (
    <>
      <Bytes name="Body" base64={content.body_base64} />
      {headers.length > 0 && (
        <div>
          <h3>Headers</h3>
          <Facts facts={headers} />
        </div>
      )}
    </>
  );
}
