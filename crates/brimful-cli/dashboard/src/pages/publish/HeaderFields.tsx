import { Button } from "../../components/Button";
import { Field } from "../../components/Form";
import type { Header } from "./draft";

export function HeaderFields({ headers, onHeaders }: { headers: Header[]; onHeaders: (headers: Header[]) => void }) {
  const change = (id: number, changes: Partial<Header>) =>
    onHeaders(headers.map((header) => (header.id === id ? { ...header, ...changes } : header)));
  const add = () => onHeaders([...headers, { id: (headers.at(-1)?.id ?? 0) + 1, name: "", value: "" }]);
  return (
    <>
      <div class="row">
        <Button onClick={add}>Add a header</Button>
      </div>
      {headers.map(({ id, name, value }, index) => (
        <div key={id} class="fields header-fields">
          <Field
            label={`Header ${index + 1}`}
            value={name}
            onValue={(name) => change(id, { name })}
            input={{ required: true, placeholder: "traceparent" }}
          />
          <Field label={`Value ${index + 1}`} value={value} onValue={(value) => change(id, { value })} />
          <Button label={`Remove header ${index + 1}`} onClick={() => onHeaders(headers.filter((it) => it.id !== id))}>
            Remove
          </Button>
        </div>
      ))}
    </>
  );
}
