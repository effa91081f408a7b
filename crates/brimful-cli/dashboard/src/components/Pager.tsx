import type { ComponentChildren, TargetedMouseEvent } from "preact";
import { linkWith, useAddress } from "../lib/address";
import { formatNumber } from "../lib/format";
import type { Query } from "../lib/url";

function PageLink({ to, children }: { to: Query; children: string }) {
  // The link may be gone on the next page, and the reader wants that page's top.
  const toTop = ({ currentTarget }: TargetedMouseEvent<HTMLElement>) => {
    const panel = currentTarget.closest("section");
    panel?.focus({ preventScroll: true });
    panel?.scrollIntoView();
  };
  return (
    <a class="button" href={linkWith(to)} onClick={toTop}>
      {children}
    </a>
  );
}

/** For a list that the server gives in pages. */
export function CursorPager({ next }: { next: string | null }) {
  const { after } = useAddress().query;
  if (!after && !next) return null;
  return (
    <div class="pager">
      {after && <PageLink to={{ after: "" }}>First page</PageLink>}
      {next && <PageLink to={{ after: next }}>Next page</PageLink>}
    </div>
  );
}

interface Props<T> {
  items: T[];
  size: number;
  /** The address's parameter for the page's number. */
  parameter?: string;
  children: (items: T[]) => ComponentChildren;
}

/** For a list that arrives whole, and may be too long to show. */
export function Paged<T>({ items, size, parameter = "page", children }: Props<T>) {
  const last = Math.ceil(items.length / size);
  const page = Math.max(1, Math.min(last, parseInt(useAddress().query[parameter] ?? "") || 1));
  const [start, end] = [(page - 1) * size, Math.min(page * size, items.length)];
  return (
    <>
      {children(items.slice(start, end))}
      {last > 1 && (
        <div class="pager">
          <span class="quiet">
            {formatNumber(start + 1)}–{formatNumber(end)} of {formatNumber(items.length)}
          </span>
          {page > 1 && <PageLink to={{ [parameter]: `${page - 1}` }}>Previous page</PageLink>}
          {page < last && <PageLink to={{ [parameter]: `${page + 1}` }}>Next page</PageLink>}
        </div>
      )}
    </>
  );
}
