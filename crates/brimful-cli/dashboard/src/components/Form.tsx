import type { ComponentChildren, InputHTMLAttributes } from "preact";
import { useId } from "preact/hooks";

interface FormProps {
  class?: string;
  role?: "search";
  onSubmit: () => void;
  children: ComponentChildren;
}

export function Form({ onSubmit, ...props }: FormProps) {
  const submit = (event: Event) => {
    event.preventDefault();
    onSubmit();
  };
  return <form {...props} onSubmit={submit} />;
}

interface FieldProps {
  label: string;
  hint?: string;
  value: string;
  onValue: (value: string) => void;
}

type ControlProps = { id: string; "aria-describedby"?: string; value: string; onInput: (event: Event) => void };

function Labelled({
  label,
  hint,
  value,
  onValue,
  children,
}: FieldProps & { children: (props: ControlProps) => ComponentChildren }) {
  const id = useId();
  const onInput = ({ target }: Event) => onValue((target as HTMLInputElement).value);
  return (
    <div class="field">
      <label for={id}>{label}</label>
      {children({ id, "aria-describedby": hint && `${id}-hint`, value, onInput })}
      {hint && (
        <small id={`${id}-hint`} class="quiet">
          {hint}
        </small>
      )}
    </div>
  );
}

/** Ids, keys and types are exact, so a phone must not improve them. */
export const VERBATIM = { autocomplete: "off", autocapitalize: "off", spellcheck: false } as const;

export const Field = ({ input, ...field }: FieldProps & { input?: InputHTMLAttributes }) => (
  <Labelled {...field}>{(control) => <input {...VERBATIM} {...input} {...control} />}</Labelled>
);

export const TextArea = (field: FieldProps) => (
  <Labelled {...field}>{(control) => <textarea rows={7} {...VERBATIM} {...control} />}</Labelled>
);

/** `options` maps each value to its text. */
export const Select = ({ options, ...field }: FieldProps & { options: Record<string, string> }) => (
  <Labelled {...field}>
    {(control) => (
      <select {...control}>
        {Object.entries(options).map(([value, text]) => (
          <option key={value} value={value}>
            {text}
          </option>
        ))}
      </select>
    )}
  </Labelled>
);
