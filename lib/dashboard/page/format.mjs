/** @type {[string, number][]} */
const UNITS = [
  ['d', 86_400_000],
  ['h', 3_600_000],
  ['min', 60_000],
  ['s', 1000],
];

/** @param {number} value */
export const number = (value) => value.toLocaleString('en-US', { maximumFractionDigits: value < 10 ? 1 : 0 });

/** @param {number} value */
export const compact = (value) => value.toLocaleString('en-US', { notation: 'compact', maximumFractionDigits: 1 });

/** @type {(count: number, noun: string) => string} */
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? '' : 's'}`;

/** @param {number} ms */
export function duration(ms) {
  const [unit, size] = UNITS.find(([, size]) => ms >= size) ?? ['ms', 1];
  return `${number(ms / size)} ${unit}`;
}

/** @param {string} time */
export const since = (time) => duration(Math.max(0, Date.now() - Date.parse(time)));

/** @param {number} time */
export const clock = (time) => new Date(time).toLocaleTimeString('en-GB');
