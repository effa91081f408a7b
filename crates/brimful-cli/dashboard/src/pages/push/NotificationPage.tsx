import type { Notification } from "../../api/push";
import { v1 } from "../../api/urls";
import { LoadedPage } from "../../components/Loaded";
import { Page } from "../../components/Page";
import { Panel } from "../../components/Panel";
import { Figure, Stat, Stats } from "../../components/Stats";
import { Findings } from "../../findings/Findings";
import { useOverview } from "../../hooks/overview";
import { usePoll } from "../../hooks/poll";
import { link } from "../../lib/address";
import { capitalize, formatCount, formatTime } from "../../lib/format";
import { Failures } from "./Failures";
import { NotificationActions } from "./NotificationActions";
import { NotificationBadge, ProgressBar, titleOf, useSender } from "./progress";

const COUNTS = ["pending", "sent", "failed", "unregistered", "cancelled"] as const;

function NotificationView({ notification }: { notification: Notification }) {
  const { can } = useOverview();
  const { findings } = useSender();
  return (
    <Page
      title={titleOf(notification)}
      parent={{ label: "Push", href: link(["notifications"]) }}
      badge={<NotificationBadge notification={notification} />}
      about={`Send at ${formatTime(notification.send_at)} · ${notification.id}`}
      actions={can.admin && <NotificationActions notification={notification} />}
    >
      {notification.pending > 0 && <Findings findings={findings} />}
      <Panel title="Progress" note={formatCount(notification.recipients, "recipient")}>
        <Stats>
          {COUNTS.map((name) => (
            <Stat key={name} label={capitalize(name)}>
              <Figure value={notification[name]} tone={name === "failed" ? "bad" : undefined} />
            </Stat>
          ))}
        </Stats>
        <div class="padded">
          <ProgressBar notification={notification} />
        </div>
      </Panel>
      {notification.failed + notification.unregistered > 0 && <Failures id={notification.id} />}
    </Page>
  );
}

export function NotificationPage({ id }: { id: string }) {
  const polled = usePoll<Notification>("The notification", v1(["notifications", id]));
  return <LoadedPage from={polled}>{(data) => <NotificationView notification={data} />}</LoadedPage>;
}
