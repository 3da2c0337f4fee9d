// Numbers and times, as people read them.

const WHOLE = new Intl.NumberFormat("en-US");

/** 12,345 */
export function count(number) {
  return WHOLE.format(number);
}

/** Six significant digits, without trailing zeros. Takes the server's "NaN" and "Infinity" too. */
export function value(number) {
  const given = Number(number);
  const isPlain = !given || (Math.abs(given) >= 1e-4 && Math.abs(given) < 1e9);
  const digits = Number.isInteger(given) && isPlain ? 9 : 6;
  const rounded = Number(given.toPrecision(digits));
  return isPlain ? String(rounded) : rounded.toExponential();
}

/** 1.2 GB */
export function gigabytes(bytes) {
  return `${(bytes / 1e9).toFixed(1)} GB`;
}

/** 1:02:03 */
export function duration(seconds) {
  const whole = Math.round(seconds);
  return `${Math.floor(whole / 3600)}:${twoDigits(whole / 60, 60)}:${twoDigits(whole, 60)}`;
}

function twoDigits(number, base) {
  return String(Math.floor(number) % base).padStart(2, "0");
}

/** 2026-01-31 23:59:59, in the browser's time zone. Swedish happens to write it that way. */
const MOMENT = new Intl.DateTimeFormat("sv-SE", { dateStyle: "short", timeStyle: "medium" });

export function moment(seconds) {
  const date = new Date(seconds * 1000);
  return Number.isNaN(date.getTime()) ? "" : MOMENT.format(date);
}

/** "Rank 3", or "Ranks 0-2, 5", given the server's "0-2,5". */
export function ranksNamed(ranks) {
  const ranges = ranks.split(",");
  const listed = ranges.slice(0, 6).join(", ") + (ranges.length > 6 ? ", …" : "");
  return `${/[-,]/.test(ranks) ? "Ranks" : "Rank"} ${listed}`;
}
