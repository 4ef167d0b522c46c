// Numbers and times as people read them. A missing value is a dash.

const orDash = (format) => (value) => (Number.isFinite(value) ? format(value) : "–");
const digits = (options) => orDash(new Intl.NumberFormat("en", options).format);
const UNITS = [
  ["d", 86_400],
  ["h", 3600],
  ["min", 60],
];

export const whole = digits({ maximumFractionDigits: 0 });
export const short = digits({ notation: "compact", maximumSignificantDigits: 3 });
export const weight = digits({
  notation: "compact",
  minimumFractionDigits: 1,
  maximumFractionDigits: 1,
});
export const score = digits({ minimumFractionDigits: 2, maximumFractionDigits: 2 });
export const percent = digits({ style: "percent", minimumFractionDigits: 1 });
export const roundPercent = digits({ style: "percent", maximumFractionDigits: 1 });
export const change = digits({
  style: "percent",
  signDisplay: "exceptZero",
  maximumFractionDigits: 0,
  maximumSignificantDigits: 2,
  roundingPriority: "morePrecision",
});
export const megabytes = orDash((bytes) => `${whole(bytes / 1e6)} MB`);
export const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;

export const span = orDash((seconds) => {
  const [unit, size] = UNITS.find(([, size]) => seconds >= 2 * size) ?? [];
  if (unit) return `${whole(seconds / size)} ${unit}`;
  if (seconds >= 1) return `${+seconds.toFixed(seconds < 10 ? 1 : 0)} s`;
  return `${+(seconds * 1000).toPrecision(3)} ms`;
});

export const ago = (seconds) => (seconds < 1 ? "just now" : `${span(Math.round(seconds))} ago`);
export const moment = (unixSeconds) =>
  new Date(unixSeconds * 1000).toLocaleString(undefined, {
    dateStyle: "medium",
    timeStyle: "medium",
  });

/** Whether they agree in the seven digits that a history keeps. */
export const sameNumber = (a, b) => Math.abs(a - b) <= 1e-6 * Math.abs(b);

export const label = (name) => name[0].toUpperCase() + name.slice(1).replaceAll("_", " ");
export const sentence = (words) => words[0].toUpperCase() + words.slice(1).replace(/\.?$/, ".");
