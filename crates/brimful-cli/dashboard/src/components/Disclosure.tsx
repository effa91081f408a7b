import type { ComponentChildren } from "preact";
import { linkWith, useAddress } from "../lib/address";
import type { Query } from "../lib/url";

interface Props {
  /** The address's `open` while the row is open. */
  id: string;
  /** What else to change in the address. */
  also?: Query;
  children: ComponentChildren;
}

/** Opens and closes a table's row. It is a link, so that an open row can be shared. */
export function Disclosure({ id, also, children }: Props) {
  const isOpen = useAddress().query.open === id;
  return (
    <a class="disclosure" href={linkWith({ ...also, open: isOpen ? "" : id })} aria-expanded={isOpen}>
      {children}
    </a>
  );
}
