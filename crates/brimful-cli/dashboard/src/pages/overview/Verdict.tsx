import type { Overview } from "../../api/fleet";
import type { Status } from "../../components/Badge";
import { Icon } from "../../components/Icon";
import { SEVERITY_TONES, isTrouble } from "../../findings/kinds";
import { useIsOutOfTouch, useOverview } from "../../hooks/overview";
import { formatCount, formatNames, formatTime } from "../../lib/format";

function verdictOf({ findings, queues, servers }: Overview): Status & { about: string } {
  const fleet = `${formatCount(queues.length, "queue")} on ${formatCount(servers, "server")}`;
  const trouble = findings.filter(isTrouble);
  if (!trouble[0]) return { tone: "good", label: "All is well", about: `${fleet}.` };
  const names = [...new Set(trouble.map(({ queue }) => queue))];
  return {
    tone: SEVERITY_TONES[trouble[0].severity],
    label: `${formatCount(names.length, "queue needs", "queues need")} attention`,
    about: `${formatNames(names, 4)}, of ${fleet}.`,
  };
}

export function Verdict() {
  const overview = useOverview();
  const last = verdictOf(overview);
  const { tone, label, about } = useIsOutOfTouch()
    ? {
        tone: "plain" as const,
        label: "No news from the server",
        about: `At ${formatTime(overview.now)}: ${last.label}.`,
      }
    : last;
  return (
    <div class={`verdict ${tone}`}>
      <Icon name={tone} />
      <h1 aria-live="polite">{label}</h1>
      <p class="quiet">{about}</p>
    </div>
  );
}
