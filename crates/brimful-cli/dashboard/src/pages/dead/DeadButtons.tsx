import type { ComponentChildren } from "preact";
import { post, request } from "../../api/client";
import type { DeadCount } from "../../api/messages";
import { dashboard, v1 } from "../../api/urls";
import { ActionButton } from "../../components/Button";
import type { Action } from "../../hooks/action";
import { formatCount, formatNumber } from "../../lib/format";
import { type Query, compact } from "../../lib/url";
import { ask } from "../../shell/Questions";

type Choice = { ids: string[] } | { filter: Query };

const VERBS = {
  redrive: {
    verb: "Redrive",
    past: "Redrove",
    consequence: "Each goes back to the queue, and its handler runs again.",
  },
  delete: { verb: "Delete", past: "Deleted", consequence: "This cannot be undone." },
};

export const countUrl = (queue: string, filter: Query) => dashboard(["queues", queue, "dead", "count"], filter);

/** Counts what is chosen, and gives a request's body that selects those and no later ones. */
async function pin(queue: string, choice: Choice) {
  if ("ids" in choice) return { count: choice.ids.length, selection: choice };
  const { count, before } = await request<DeadCount>(countUrl(queue, choice.filter));
  if (count > 0 && !before) throw new Error("These have no time of death to count up to. Select them in the list.");
  return { count, selection: { ...compact(choice.filter), before } };
}

interface Props {
  queue: string;
  choice: Choice;
  /** The end of each button's text, such as "all". */
  suffix?: string;
  /** The end of each button's name for screen readers. */
  label?: string;
  /** What the question shows of the choice. */
  subject?: ComponentChildren;
}

export function DeadButtons({ queue, choice, suffix, label, subject }: Props) {
  async function apply(action: keyof typeof VERBS): ReturnType<Action> {
    const { verb, past, consequence } = VERBS[action];
    const { count, selection } = await pin(queue, choice);
    if (count === 0) return "No such dead letters are left.";
    const isSure = await ask({
      title: `${verb} ${formatCount(count, "dead letter")} of ${queue}?`,
      subject,
      consequence: consequence + ("filter" in choice ? " Any that die from now on are left alone." : ""),
      verb: `${verb} ${formatNumber(count)}`,
      isDestructive: action === "delete",
    });
    if (!isSure) return;
    const done = await post<{ count: number }>(v1(["queues", queue, "dead", action]), JSON.stringify(selection));
    const text = `${past} ${formatCount(done.count, "dead letter")}`;
    return done.count === count
      ? `${text}.`
      : { tone: "warn", text: `${text}, where ${formatNumber(count)} were counted.` };
  }

  return (
    <>
      {(["redrive", "delete"] as const).map((action) => (
        <ActionButton key={action} label={label && `${VERBS[action].verb} ${label}`} action={() => apply(action)}>
          {suffix ? `${VERBS[action].verb} ${suffix}` : VERBS[action].verb}
        </ActionButton>
      ))}
    </>
  );
}
