// A line plot of the last minute.

import { h, svg } from "./dom.js";
import { card } from "./widgets.js";

export const SPAN_MS = 60_000;
/** Samples further apart are not joined: the page was hidden, or the broker silent. */
const GAP_MS = 5000;
const SIZE = 1000;

/** @typedef {{name: string, pick: (load: Load) => number | null | undefined}} Series */

/**
 * A round number at or above `value`, whose half is round too.
 * @param {number} value
 */
function ceiling(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return ([1, 2, 3, 4, 6, 8].find((step) => step * power >= value) ?? 10) * power;
}

/**
 * @param {Load[]} samples oldest first
 * @param {Series} series
 * @param {number} top
 */
function stretches(samples, { pick }, top) {
  const now = samples[samples.length - 1].timestamp;
  /** @type {[number, number][][]} */
  const found = [];
  let previous = -Infinity;
  for (const sample of samples) {
    const value = pick(sample);
    if (value == null) continue;
    if (sample.timestamp - previous > GAP_MS) found.push([]);
    previous = sample.timestamp;
    const [x, y] = [1 - (now - sample.timestamp) / SPAN_MS, 1 - value / top];
    found[found.length - 1].push([Math.round(x * SIZE), Math.round(y * SIZE)]);
  }
  return found;
}

/**
 * @param {string} title
 * @param {Load[]} samples oldest first, at least one
 * @param {{format: import("./format.js").Format, least: number}} scale `least` keeps an idle plot flat
 * @param {Series[]} series
 */
export function plot(title, samples, { format, least }, series) {
  const values = series.flatMap(({ pick }) => samples.map((sample) => pick(sample) ?? 0));
  const top = ceiling(Math.max(least, ...values));
  const lines = series.map((one, index) => {
    const parts = stretches(samples, one, top);
    const line = parts.map((points) => `M${points.join("L")}h0`).join("");
    const area = parts.map((points) => `M${points[0][0]},${SIZE}L${points.join("L")}V${SIZE}Z`).join("");
    const paths = [svg("path", { class: "area", d: area }), svg("path", { class: "line", d: line })];
    return svg("g", { class: `series-${index}` }, paths);
  });
  const grid = svg("path", { class: "grid", d: [0, SIZE / 2, SIZE].map((y) => `M0,${y}H${SIZE}`).join("") });
  const frame = { viewBox: `0 0 ${SIZE} ${SIZE}`, preserveAspectRatio: "none" };
  const legend = series.map(({ name, pick }, index) =>
    h("div", {}, h("dt", { class: `series-${index}` }, name), h("dd", {}, format(pick(samples[samples.length - 1])))),
  );
  return card(
    title,
    `broker ${samples[0].broker_id}`,
    h("dl", { class: "legend" }, legend),
    h(
      "div",
      { class: "plot", role: "img", "aria-label": `${title} in the last minute, at most ${format(Math.max(...values))}` },
      h("div", { class: "y" }, [top, top / 2, 0].map((value) => h("span", {}, format(value)))),
      svg("svg", frame, grid, lines.reverse()),
      h("div", { class: "x" }, ["60 s ago", "30 s", "now"].map((text) => h("span", {}, text))),
    ),
  );
}
