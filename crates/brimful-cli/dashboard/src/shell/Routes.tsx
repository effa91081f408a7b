import { NotFound } from "../components/Page";
import { Redirect } from "../components/Redirect";
import { link } from "../lib/address";
import { MessagePage } from "../pages/message/MessagePage";
import { OncePage } from "../pages/once/OncePage";
import { OverviewPage } from "../pages/overview/OverviewPage";
import { NotificationPage } from "../pages/push/NotificationPage";
import { PushPage } from "../pages/push/PushPage";
import { QueuePage } from "../pages/queue/QueuePage";
import { SchedulesPage } from "../pages/SchedulesPage";
import { SearchPage } from "../pages/SearchPage";
import { ServersPage } from "../pages/servers/ServersPage";

export function Routes({ path: [section = "queues", name, tab, id] }: { path: string[] }) {
  switch (section) {
    case "queues":
      if (!name) return <OverviewPage />;
      if (tab === "messages" && id) return <MessagePage key={`${name}/${id}`} name={name} id={id} />;
      return <QueuePage key={name} name={name} tab={tab} />;
    case "search":
      return <SearchPage />;
    case "servers":
      return <ServersPage />;
    case "schedules":
      return <SchedulesPage />;
    case "once":
      return <OncePage key={name} name={name} />;
    case "notifications":
      return name ? <NotificationPage key={name} id={name} /> : <PushPage />;
    // Version 0.1 had this address for the list's later pages.
    case "older":
      return <Redirect to={link(["notifications"], { after: name })} />;
    default:
      return <NotFound text="The dashboard has no such page." />;
  }
}
