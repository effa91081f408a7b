import type { ComponentChildren } from "preact";
import { useEffect } from "preact/hooks";
import type { ApiError } from "../api/client";
import { link } from "../lib/address";
import { Prose } from "./Prose";

export function useTitle(title: string) {
  useEffect(() => void (document.title = `${title} · Brimful`), [title]);
}

interface Props {
  title: string;
  parent?: { label: string; href: string };
  badge?: ComponentChildren;
  about?: ComponentChildren;
  actions?: ComponentChildren;
  children?: ComponentChildren;
}

export function Page({ title, parent, badge, about, actions, children }: Props) {
  useTitle(title);
  return (
    <>
      <div class="page-head">
        <div>
          {parent && (
            <a class="parent" href={parent.href}>
              {parent.label}
            </a>
          )}
          <div class="row">
            <h1>{title}</h1>
            {badge}
          </div>
          {about && <p class="quiet">{about}</p>}
        </div>
        <div class="row">{actions}</div>
      </div>
      {children}
    </>
  );
}

const TITLES: Record<number, string> = { 403: "Not allowed", 404: "Not found", 422: "Not available" };

/** In place of a page whose subject the server denies. */
export function Refused({
  error,
  children,
}: {
  error: Pick<ApiError, "status" | "message">;
  children?: ComponentChildren;
}) {
  return (
    <Page title={TITLES[error.status ?? 0] ?? "Not found"} parent={{ label: "Overview", href: link([]) }}>
      <p>
        <Prose text={error.message} />
      </p>
      {children}
    </Page>
  );
}

export const NotFound = ({ text }: { text: string }) => <Refused error={{ status: 404, message: text }} />;
