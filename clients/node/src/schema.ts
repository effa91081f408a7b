/** The part of the Standard Schema interface that is needed. Zod, Valibot and ArkType implement it. */
export interface Schema<T> {
  readonly "~standard": { readonly validate: (value: unknown) => Validated<T> | Promise<Validated<T>> };
}

export type Validated<T> = { readonly value: T; readonly issues?: undefined } | { readonly issues: readonly Issue[] };

interface Issue {
  readonly message: string;
  readonly path?: readonly (PropertyKey | { readonly key: PropertyKey })[] | undefined;
}

export function describeIssue({ message, path }: Issue): string {
  const steps = path?.map((step) => String(typeof step === "object" ? step.key : step));
  return `${steps?.join(".") || "the body"}: ${message}`;
}
