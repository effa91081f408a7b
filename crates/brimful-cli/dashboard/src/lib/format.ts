export const UNKNOWN = "–";

const WHOLE = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const TENTHS = new Intl.NumberFormat("en", { maximumFractionDigits: 1 });

export function formatNumber(value: number | null) {
  if (value === null) return UNKNOWN;
  if (value > 0 && value < 0.05) return "<0.1";
  return (value < 10 ? TENTHS : WHOLE).format(value);
}

export const formatCount = (count: number, noun: string, plural = `${noun}s`) =>
  `${formatNumber(count)} ${count === 1 ? noun : plural}`;

export const formatRate = (perSecond: number) => `${formatNumber(perSecond)}/s`;

/** For ages and waits, where a fraction of a second is noise. */
export function formatDuration(seconds: number | null) {
  if (seconds === null) return UNKNOWN;
  if (seconds < 120) return `${Math.max(0, Math.floor(seconds))} s`;
  if (seconds < 7200) return `${Math.floor(seconds / 60)} min`;
  return seconds < 172_800 ? `${formatNumber(seconds / 3600)} h` : `${formatNumber(seconds / 86_400)} d`;
}

export function formatLatency(seconds: number) {
  if (seconds < 1) return `${formatNumber(seconds * 1000)} ms`;
  return seconds < 120 ? `${formatNumber(seconds)} s` : formatDuration(seconds);
}

const TIME = { hour: "2-digit", minute: "2-digit", timeZoneName: "short" } as const;
const MINUTE = new Intl.DateTimeFormat("en-GB", TIME);
const SECOND = new Intl.DateTimeFormat("en-GB", { ...TIME, second: "2-digit" });
const DAY = new Intl.DateTimeFormat("en-GB", { dateStyle: "medium" });

export const ZONE = DAY.resolvedOptions().timeZone;

export const formatMinute = (at: number) => MINUTE.format(at);

/** In the browser's zone, which it names, and with the date unless that is today's. */
export function formatTime(at: string | number) {
  const date = new Date(at);
  const day = DAY.format(date);
  return day === DAY.format() ? SECOND.format(date) : `${day}, ${SECOND.format(date)}`;
}

export const capitalize = (text: string) => text.charAt(0).toUpperCase() + text.slice(1);

/** "a, b, c and 497 more" */
export function formatNames(names: string[], most = 3) {
  const shown =
    names.length > most + 1 ? [...names.slice(0, most), `${formatNumber(names.length - most)} more`] : names;
  return new Intl.ListFormat("en-GB").format(shown);
}

/** The line of an error that says most: the last of a Python traceback, or else the first. */
export function gistOf(reason: string) {
  const lines = reason.trim().split("\n");
  return (reason.includes("Traceback (most recent call last)") ? lines.at(-1) : lines[0]) ?? "";
}

const BROKERS: Record<string, string> = {
  "sqlite://": "SQLite",
  "postgres://": "PostgreSQL",
  "kafka://": "Kafka",
  "memory://": "memory",
};

/** The server describes some brokers in words, and others by the start of their URL. */
export const formatBroker = (broker: string) => BROKERS[broker] ?? broker;
