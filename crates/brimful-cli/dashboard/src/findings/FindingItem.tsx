import type { ComponentChildren } from "preact";
import type { Finding } from "../api/fleet";
import { Icon } from "../components/Icon";
import { Prose } from "../components/Prose";
import { Reason } from "../components/Reason";
import { Elapsed } from "../components/Time";
import { useQueue } from "../hooks/overview";
import { link, useAddress } from "../lib/address";
import { formatTime } from "../lib/format";
import { statusOf } from "./kinds";
import { homeOf, remedyOf } from "./remedy";

export function FindingItem({ finding, children }: { finding: Finding; children?: ComponentChildren }) {
  const queue = useQueue(finding.queue);
  const here = link(useAddress().path);
  const { tone, label } = statusOf(finding, queue);
  const remedy = queue && remedyOf(finding, queue);
  return (
    <li class={`finding ${tone}`}>
      <Icon name={tone} />
      <div class="finding-body">
        <p class="finding-head">
          <b class="toned">{label}</b>
          {queue && homeOf(queue) !== here && <a href={homeOf(queue)}>{queue.name}</a>}
          {finding.since && (
            <span class="quiet">
              for <Elapsed since={finding.since} />, since {formatTime(finding.since)}
            </span>
          )}
        </p>
        <p>
          <Prose text={finding.text} />{" "}
          <span class="quiet">
            <Prose text={finding.remedy} />
          </span>
        </p>
        {finding.reason && <Reason text={finding.reason} />}
        {children}
      </div>
      {remedy && remedy.href !== here && (
        <a class="button" href={remedy.href}>
          {remedy.label}
        </a>
      )}
    </li>
  );
}
