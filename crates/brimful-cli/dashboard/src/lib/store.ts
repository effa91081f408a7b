import { useLayoutEffect, useReducer } from "preact/hooks";

/** A value that lives outside the components, and that they can watch. */
export class Store<T> {
  readonly listeners = new Set<() => void>();

  constructor(private value: T) {}

  get() {
    return this.value;
  }

  set(value: T) {
    this.value = value;
    for (const listener of this.listeners) listener();
  }

  add<Item>(this: Store<Item[]>, item: Item) {
    this.set([...this.value, item]);
  }

  remove<Item>(this: Store<Item[]>, item: Item) {
    this.set(this.value.filter((other) => other !== item));
  }
}

export function useStore<T>(store: Store<T>) {
  const [, render] = useReducer((count: number) => count + 1, 0);
  useLayoutEffect(() => {
    const listener = () => render(undefined);
    store.listeners.add(listener);
    return () => void store.listeners.delete(listener);
  }, [store]);
  return store.get();
}
