import type { ComponentChildren } from "preact";
import type { Tone } from "./Badge";
import { Icon } from "./Icon";

export const Callout = ({ tone = "plain", children }: { tone?: Tone; children: ComponentChildren }) => (
  <div class={`callout ${tone}`}>
    <Icon name={tone} />
    <div>{children}</div>
  </div>
);
