import { useLayoutEffect, useState } from "preact/hooks";
import { go, linkWith, useAddress } from "../lib/address";
import type { Query } from "../lib/url";
import { Button } from "./Button";
import { Field, Form, Select } from "./Form";

interface Props {
  /** Each is a parameter of the address. */
  fields: { name: string; label: string; options?: Record<string, string> }[];
  verb?: string;
}

/** A form whose values live in the address. Applying it goes back to the list's first page. */
export function Filters({ fields, verb = "Filter" }: Props) {
  const { query } = useAddress();
  const [typed, setTyped] = useState<Query>({});
  const applied = JSON.stringify(fields.map(({ name }) => query[name]));
  useLayoutEffect(() => setTyped({}), [applied]);

  const linkTo = (values: Query) => linkWith({ ...values, after: "", open: "" });
  return (
    <Form class="filters" onSubmit={() => go(linkTo(typed))}>
      {fields.map(({ name, label, options }) => {
        const field = {
          label,
          value: typed[name] ?? query[name] ?? "",
          onValue: (value: string) => setTyped((last) => ({ ...last, [name]: value })),
        };
        return options ? <Select key={name} {...field} options={options} /> : <Field key={name} {...field} />;
      })}
      <div class="row">
        <Button>{verb}</Button>
        {fields.some(({ name }) => query[name]) && (
          <a href={linkTo(Object.fromEntries(fields.map(({ name }) => [name, ""])))}>Clear</a>
        )}
      </div>
    </Form>
  );
}
