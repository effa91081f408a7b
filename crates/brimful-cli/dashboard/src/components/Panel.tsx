import type { ComponentChildren } from "preact";

interface Props {
  title: string;
  note?: ComponentChildren;
  actions?: ComponentChildren;
  children: ComponentChildren;
}

/** It can take the focus, so that a pager can hand the focus back to the top of its list. */
export const Panel = ({ title, note, actions, children }: Props) => (
  <section class="panel" aria-label={title} tabIndex={-1}>
    <div class="panel-head">
      <h2>{title}</h2>
      {note && <span class="quiet">{note}</span>}
      {actions && <div class="row">{actions}</div>}
    </div>
    {children}
  </section>
);
