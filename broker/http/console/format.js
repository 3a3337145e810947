// Figures for people. What is unknown becomes a dash.

/** @typedef {(value: number | null | undefined) => string} Format */

/**
 * @param {(value: number) => string} format
 * @returns {Format}
 */
const orDash = (format) => (value) => (value == null ? "–" : format(value));

/** @param {number} value */
const short = (value) => value.toLocaleString("en-US", { maximumSignificantDigits: 3 });

/**
 * @param {number} value
 * @param {string[]} units each a thousand times the one before
 */
function scaled(value, units) {
  let step = 0;
  for (; value >= 999.5 && step < units.length - 1; step++) value /= 1000;
  return short(value) + units[step];
}

export const count = orDash((value) => value.toLocaleString("en-US"));
export const bytes = orDash((value) => scaled(value, [" B", " kB", " MB", " GB", " TB", " PB"]));
export const byteRate = orDash((value) => `${bytes(value)}/s`);
export const rate = orDash((value) => `${scaled(Math.round(value * 10) / 10, ["", "k", "M", "G"])}/s`);
export const percent = orDash((value) => `${Math.round(value * 100)}%`);
export const latency = orDash((ms) => (ms === 0 ? "0" : scaled(ms * 1000, [" µs", " ms", " s"])));

export const duration = orDash((seconds) => {
  if (seconds < 10) return `${Math.round(seconds * 10) / 10} s`;
  if (seconds < 120) return `${Math.round(seconds)} s`;
  if (seconds < 7200) return `${Math.round(seconds / 60)} min`;
  return seconds < 172_800 ? `${Math.round(seconds / 3600)} h` : `${Math.round(seconds / 86_400)} days`;
});

/**
 * @param {number} value
 * @param {string} noun
 */
export const plural = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

/**
 * In the browser's time zone, as `2026-01-31 09:30:00.000`. A producer may have written any number.
 * @param {number} ms
 */
export function localTime(ms) {
  if (ms < 0) return "no time";
  const shifted = new Date(ms - new Date(ms).getTimezoneOffset() * 60_000);
  return shifted.getUTCFullYear() <= 9999 ? shifted.toISOString().slice(0, -1).replace("T", " ") : String(ms);
}
