import { type Action, useAction } from "../hooks/action";

interface Props {
  children: string;
  /** Its name for screen readers, where the same text is on many rows. It must start with the text. */
  label?: string;
  look?: "primary" | "danger";
}

/** Without `onClick` it submits its form. A busy one is not `disabled`, which would take the focus from it. */
export function Button({ children, label, look, isBusy, onClick }: Props & { isBusy?: boolean; onClick?: () => void }) {
  return (
    <button
      type={onClick ? "button" : "submit"}
      class={`button ${look ?? ""}`}
      aria-label={label}
      aria-disabled={isBusy}
      onClick={onClick}
    >
      {children}
    </button>
  );
}

export function ActionButton({ action, ...props }: Props & { action: Action }) {
  const { run, isBusy } = useAction(props.label ?? props.children);
  return <Button {...props} isBusy={isBusy} onClick={() => run(action)} />;
}
