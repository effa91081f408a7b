import { request } from "../../api/client";
import { v1 } from "../../api/urls";
import { ActionButton } from "../../components/Button";
import { useOverview } from "../../hooks/overview";
import { ask } from "../../shell/Questions";

export function ForgetButton({ name, onceKey: key }: { name: string; onceKey: string }) {
  if (!useOverview().can.admin) return null;

  async function forget() {
    const isSure = await ask({
      title: `Forget 1 result of ${name}?`,
      subject: <code>{key}</code>,
      consequence: "The next caller runs the creator again. This cannot be undone.",
      verb: "Forget it",
      isDestructive: true,
    });
    if (!isSure) return;
    const { forgotten } = await request<{ forgotten: boolean }>(v1(["once", name, key]), { method: "DELETE" });
    return forgotten ? `Forgot ${key}.` : `${key} had no result.`;
  }

  return (
    <ActionButton label={`Forget ${key}`} action={forget}>
      Forget
    </ActionButton>
  );
}
