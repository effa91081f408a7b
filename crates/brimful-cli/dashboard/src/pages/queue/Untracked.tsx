import type { Queue } from "../../api/fleet";
import { Callout } from "../../components/Callout";
import { queueLink } from "../../lib/address";

/** In place of a view that needs to look messages up. */
export const Untracked = ({ queue }: { queue: Queue }) => (
  <Callout>
    <p>
      <b>This view does not apply to this queue.</b> Its broker, {queue.broker}, cannot look messages up.
    </p>
    <p>
      You can still see <a href={queueLink(queue.name)}>what is running</a> and{" "}
      <a href={queueLink(queue.name, "dead")}>what has died</a>. To find or cancel a waiting message, put the queue on
      PostgreSQL, SQLite or a Redis stream with a group.
    </p>
  </Callout>
);
