import { type ComponentChildren, Fragment } from "preact";
import { useRef } from "preact/hooks";
import { useSteadyOrder } from "../hooks/steadyOrder";

export interface Column<T> {
  title: string;
  cell: (row: T) => ComponentChildren;
  /**
   * On a phone a row becomes a card. There, `main` and `text` take a line each, `minor` is left out, and `number` and
   * `fact` are shown after their titles.
   */
  kind: "main" | "text" | "number" | "fact" | "badge" | "actions" | "select";
  minor?: boolean;
}

interface Props<T> {
  rows: T[];
  keyOf: (row: T) => string;
  /** A column that does not apply may be given as `false`. */
  columns: (Column<T> | false)[];
  empty: ComponentChildren;
  /** What to show under a row, if it is open. */
  detail?: (row: T) => ComponentChildren;
}

export function Table<T>({ rows, keyOf, columns: given, empty, detail }: Props<T>) {
  const body = useRef<HTMLTableSectionElement>(null);
  const ordered = useSteadyOrder(rows, keyOf, body);
  if (rows.length === 0) return <p class="empty">{empty}</p>;
  const columns = given.filter((column) => column !== false);
  const classOf = ({ kind, minor }: Column<T>) => `is-${kind}${minor ? " is-minor" : ""}`;
  return (
    <table>
      <thead>
        <tr>
          {columns.map((column) => (
            <th key={column.title} class={classOf(column)} scope="col">
              <span>{column.title}</span>
            </th>
          ))}
        </tr>
      </thead>
      <tbody ref={body}>
        {ordered.map((row) => {
          const opened = detail?.(row);
          return (
            <Fragment key={keyOf(row)}>
              <tr class={opened ? "is-open" : undefined}>
                {columns.map((column) => (
                  <td key={column.title} class={classOf(column)} data-title={column.title}>
                    {column.cell(row)}
                  </td>
                ))}
              </tr>
              {opened && (
                <tr class="detail">
                  <td colSpan={columns.length}>
                    <div class="stack">{opened}</div>
                  </td>
                </tr>
              )}
            </Fragment>
          );
        })}
      </tbody>
    </table>
  );
}
