import type { ComponentChildren } from "preact";

export interface Tab {
  label: string;
  href: string;
  isCurrent: boolean;
  extra?: ComponentChildren;
}

export const Tabs = ({ name, tabs }: { name: string; tabs: (Tab | false)[] }) => (
  <nav class="tabs" aria-label={name}>
    {tabs
      .filter((tab) => tab !== false)
      .map(({ label, href, isCurrent, extra }) => (
        <a key={label} href={href} aria-current={isCurrent ? "page" : undefined}>
          {label} {extra}
        </a>
      ))}
  </nav>
);
