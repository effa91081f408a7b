export type Tone = "good" | "warn" | "bad" | "plain";

export interface Status {
  tone: Tone;
  label: string;
}

export const Badge = ({ tone, label }: Status) => <span class={`badge ${tone}`}>{label}</span>;
