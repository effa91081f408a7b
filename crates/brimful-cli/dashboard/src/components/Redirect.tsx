import { useEffect } from "preact/hooks";
import { replace } from "../lib/address";

export function Redirect({ to }: { to: string }) {
  useEffect(() => replace(to), [to]);
  return null;
}
