import type { Overview } from "../../api/fleet";
import type { Status } from "../../components/Badge";
import { Icon } from "../../components/Icon";
import { SEVERITY_TONES, isTrouble } from "../../findings/kinds";
import { useIsOutOfTouch, useOverview } from "../../hooks/overview";
import { formatCount, formatNames, formatTime } from "../../lib/format";

type Summary = Status & { about: string };

function summaryOf({ findings, queues, servers, now }: Overview, isOutOfTouch: boolean): Summary {
  const trouble = findings.filter(isTrouble);
  const names = [...new Set(trouble.map(({ queue }) => queue))];
  if (isOutOfTouch) {
    const last = trouble[0] ? `there was trouble in ${formatNames(names)}` : "all was well";
    return { tone: "plain", label: "No news from the server", about: `At ${formatTime(now)}, ${last}.` };
  }
  const fleet = `${formatCount(queues.length, "queue")} on ${formatCount(servers, "server")}.`;
  if (!trouble[0]) return { tone: "good", label: "All is well", about: fleet };
  return {
    tone: SEVERITY_TONES[trouble[0].severity],
    label: `${formatCount(names.length, "queue needs", "queues need")} attention`,
    about: `Trouble in ${formatNames(names)}. ${fleet}`,
  };
}

export function Verdict() {
  const { tone, label, about } = summaryOf(useOverview(), useIsOutOfTouch());
  return (
    <div class={`verdict ${tone}`}>
      <Icon name={tone} />
      <h1 aria-live="polite">{label}</h1>
      <p class="quiet">{about}</p>
    </div>
  );
}
