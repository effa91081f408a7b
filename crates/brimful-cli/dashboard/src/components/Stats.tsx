import type { ComponentChildren } from "preact";
import { formatNumber } from "../lib/format";
import type { Tone } from "./Badge";

export const Stats = ({ children }: { children: ComponentChildren }) => <dl class="stats">{children}</dl>;

interface StatProps {
  label: string;
  note?: string | false;
  children: ComponentChildren;
}

export const Stat = ({ label, note, children }: StatProps) => (
  <div>
    <dt>{label}</dt>
    <dd>{children}</dd>
    {note && <dd class="note">{note}</dd>}
  </div>
);

/** A number that recedes when it is zero. Otherwise it has the `tone`, and links to `href`. */
export function Figure({ value, tone, href }: { value: number | null; tone?: Tone; href?: string | false }) {
  const text = formatNumber(value);
  if (!value) return <span class="quiet">{text}</span>;
  const look = tone && `toned ${tone}`;
  return href ? (
    <a class={look} href={href}>
      {text}
    </a>
  ) : (
    <span class={look}>{text}</span>
  );
}

/** Names and values. One whose value is missing is left out. */
export const Facts = ({ facts }: { facts: [string, ComponentChildren][] }) => (
  <dl class="facts">
    {facts
      .filter(([, value]) => value || value === "")
      .map(([name, value]) => (
        <div key={name}>
          <dt>{name}</dt>
          <dd>{value}</dd>
        </div>
      ))}
  </dl>
);
