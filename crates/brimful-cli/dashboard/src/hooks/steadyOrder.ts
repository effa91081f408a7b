import type { RefObject } from "preact";
import { useRef } from "preact/hooks";

function isInUse(element: Element) {
  const selection = getSelection();
  return (
    element.contains(document.activeElement) || (!selection?.isCollapsed && selection?.containsNode(element, true))
  );
}

/** Keeps items in their order while the focus or a selection is among them, since moving an element loses both. */
export function useSteadyOrder<T>(items: T[], keyOf: (item: T) => string, container: RefObject<Element | null>) {
  const places = useRef(new Map<string, number>());
  const placeOf = (item: T) => places.current.get(keyOf(item)) ?? -1;
  let ordered = items;
  if (container.current && isInUse(container.current)) {
    const shown = items.filter((item) => placeOf(item) >= 0).sort((a, b) => placeOf(a) - placeOf(b));
    ordered = items.map((item) => (placeOf(item) >= 0 ? (shown.shift() ?? item) : item));
  }
  places.current = new Map(ordered.map((item, place) => [keyOf(item), place]));
  return ordered;
}
