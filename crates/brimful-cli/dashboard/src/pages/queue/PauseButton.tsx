import { post } from "../../api/client";
import type { Queue } from "../../api/fleet";
import { v1 } from "../../api/urls";
import { ActionButton } from "../../components/Button";

export function PauseButton({ queue: { name, paused } }: { queue: Queue }) {
  async function toggle() {
    const { scope } = await post<{ scope: string }>(v1(["queues", name, paused ? "resume" : "pause"]));
    return `${paused ? "Resumed" : "Paused"} ${name} on ${scope === "store" ? "every server" : "this server only"}.`;
  }
  return (
    <ActionButton look={paused ? "primary" : undefined} action={toggle}>
      {paused ? "Resume" : "Pause"}
    </ActionButton>
  );
}
