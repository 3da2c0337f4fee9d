// Logarithmic scales that have room for 0 and for negative values, which Plotly's would drop.

import { value } from "./format.js";

const MIN_TICKS = 3;
const MAX_TICKS = 8;

export const LINEAR = { to: (number) => number, from: (place) => place, ticks: () => ({}) };

function magnitudes(values) {
  const sizes = values.filter((own) => Number.isFinite(own) && own !== 0).map(Math.abs);
  return sizes.sort((one, other) => one - other);
}

/** Tell whether values call for a logarithmic scale: they have one sign, and differ widely. */
export function isWide(values) {
  const sizes = magnitudes(values);
  const finite = values.filter(Number.isFinite);
  const isSigned = finite.some((own) => own < 0) && finite.some((own) => own > 0);
  return !isSigned && sizes.at(-1) > 30 * sizes[0];
}

/** Return round numbers between two: powers of ten, or finer ones if those are too few. */
function roundNumbers(low, high, least) {
  const first = Math.floor(Math.log10(least));
  const length = Math.max(Math.ceil(Math.log10(Math.max(-low, high, least))) - first + 1, 1);
  const powers = Array.from({ length }, (_, at) => Number(`1e${first + at}`));
  const within = (sizes) =>
    [...sizes.map((size) => -size).reverse(), 0, ...sizes].filter((n) => low <= n && n <= high);
  const gap = 10 ** Math.floor(Math.log10((high - low) / MIN_TICKS));
  const even = Array.from({ length: 10 * MIN_TICKS }, (_, at) => (Math.ceil(low / gap) + at) * gap);
  const choices = [within(powers), within(powers.flatMap((own) => [own, 2 * own, 5 * own]))];
  const chosen = choices.find((own) => own.length >= MIN_TICKS) ?? even.filter((n) => n <= high);
  const [stride, zero] = [Math.ceil(chosen.length / MAX_TICKS), chosen.indexOf(0)];
  return chosen.filter((_, at) => (at - zero) % stride === 0);
}

/**
 * Return {to, from, ticks} for some values. If any is 0 or less, the scale is that of asinh: linear
 * among the smallest few, and logarithmic on both sides of them.
 */
export function logarithmic(values) {
  const sizes = magnitudes(values);
  if (!sizes.length) return LINEAR;
  const isPositive = !values.some((own) => Number.isFinite(own) && own <= 0);
  const small = isPositive ? sizes[0] : sizes[Math.floor(sizes.length / 20)];
  const unit = 10 ** Math.floor(Math.log10(small));
  const to = isPositive ? Math.log : (number) => Math.asinh(number / unit);
  const from = isPositive ? Math.exp : (place) => Math.sinh(place) * unit;
  const ticks = (low, high) => {
    const round = roundNumbers(low, high, unit);
    return { tickvals: round.map(to), ticktext: round.map(value) };
  };
  return { to, from, ticks };
}
