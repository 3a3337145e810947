// The pieces that pages share.

import { poll, queryString } from "./api.js";
import { h, svg, update } from "./dom.js";
import { count, plural } from "./format.js";

/** @typedef {"good" | "warn" | "bad" | "calm"} Tone */

/**
 * @param {string} topic
 * @param {Record<string, string | number | null>} parameters
 */
export const recordsHref = (topic, parameters = {}) => `#/topics/${encodeURIComponent(topic)}${queryString(parameters)}`;

/** @param {string} topic */
export const topicLink = (topic) => h("a", { href: recordsHref(topic), class: "name" }, topic);

/**
 * @param {Tone} tone
 * @param {string} text
 */
export const badge = (tone, text) => h("span", { class: `badge ${tone}` }, text);

/** @param {Health} health */
export function healthBadge({ offline_partitions: offline, under_replicated_partitions: thin }) {
  if (offline > 0) return badge("bad", `${count(offline)} offline`);
  return thin > 0 ? badge("warn", `${count(thin)} under-replicated`) : badge("good", "In sync");
}

/**
 * Repeats a figure that stands beside it, so screen readers skip it.
 * @param {number} fraction
 * @param {Tone} tone
 */
export function bar(fraction, tone = "calm") {
  const width = `${(Math.min(Math.max(fraction || 0, 0), 1) * 100).toFixed(1)}%`;
  return svg("svg", { class: `bar ${tone}`, "aria-hidden": "true" }, svg("rect", { width, height: "100%" }));
}

/**
 * @param {string} title
 * @param {Child} aside
 * @param {Child[]} body
 */
export const card = (title, aside, ...body) =>
  h("section", { class: "card" }, h("header", {}, h("h2", {}, title), h("span", { class: "muted" }, aside)), body);

/** @param {[label: string, figure: Child, note?: Child][]} figures */
export function stats(figures) {
  const each = figures.map(([label, figure, note]) =>
    h("div", {}, h("dt", {}, label), h("dd", {}, figure, note && h("small", {}, note))),
  );
  return h("dl", { class: "stats card" }, each);
}

/**
 * @param {string} title
 * @param {Child[]} advice
 */
export const empty = (title, ...advice) => h("div", { class: "empty" }, h("strong", {}, title), h("p", {}, advice));

/** @param {import("./api.js").ApiError} error */
export function failure({ status, message }) {
  const title = { 0: "No connection", 401: "Reload to log in", 403: "Not allowed", 404: "Not found" }[status];
  return h("div", { class: "card", role: "alert" }, empty(title ?? "That did not work", message));
}

export const loading = () => h("p", { class: "loading", role: "status" }, "Loading…");

/**
 * @template Row
 * @param {Row[]} rows
 * @param {[title: string, cell: (row: Row) => Child, style?: string][]} columns
 */
export function table(rows, columns) {
  const titles = columns.map(([title, , style]) => h("th", { scope: "col", class: style }, title));
  const lines = rows.map((row) => h("tr", {}, columns.map(([, cell, style]) => h("td", { class: style }, cell(row)))));
  return h("div", { class: "scroll" }, h("table", {}, h("thead", {}, h("tr", {}, titles)), h("tbody", {}, lines)));
}

/**
 * @param {string} title
 * @param {string | null} parent the list that the page belongs to
 * @param {Child[]} aside
 */
export function heading(title, parent, ...aside) {
  document.title = `${title} · Millrace`;
  const crumb = parent && h("a", { class: "crumb", href: `#/${parent.toLowerCase()}` }, parent);
  return h("div", { class: "heading" }, crumb, h("h1", {}, title), aside);
}

/**
 * A page with a list that can be searched and paged through.
 * @template {Page} Listing
 * @param {Visit} visit
 * @param {"Topic" | "Group"} kind
 * @param {(listing: Listing) => Child} render
 * @param {Child} whenNone
 */
export function listPage({ main, query, signal }, kind, render, whenNone) {
  const noun = kind.toLowerCase();
  const label = `Search ${noun}s`;
  const input = h("input", { type: "search", placeholder: `${label}  ( / )`, "aria-label": label, value: query.get("search") });
  const [total, body] = [h("span", { class: "muted" }), h("div", {}, loading())];
  main.append(heading(`${kind}s`, null, total, input), body);
  let asking = new AbortController();

  /** @param {string | null} after */
  function follow(after) {
    asking.abort();
    asking = new AbortController();
    const search = input.value.trim() || null;
    /** @param {string | null} from */
    const path = (from) => `${noun}s${queryString({ search, after: from })}`;
    history.replaceState(null, "", `#/${path(after)}`);
    /** @param {Listing} listing */
    const show = (listing) => {
      const first = after !== null && h("a", { href: `#/${path(null)}` }, "First page");
      const next = listing.next !== null && h("a", { href: `#/${path(listing.next)}` }, "Next page");
      const none = listing.total === 0 && (search ? empty("Nothing found", `No ${noun} has “${search}” in its name.`) : whenNone);
      update(total, plural(listing.total, noun));
      update(body, h("div", { class: "card" }, render(listing), none, (first || next) && h("footer", {}, first, next)));
    };
    const what = { path: path(after), everyMs: 3000, signal: AbortSignal.any([signal, asking.signal]) };
    poll(what, show, (error) => update(body, failure(error)));
  }

  let typing = 0;
  input.addEventListener("input", () => {
    clearTimeout(typing);
    typing = setTimeout(() => signal.aborted || follow(null), 150);
  });
  follow(query.get("after"));
}

/** @param {string} topic */
export const curlAdvice = (topic) =>
  h("code", {}, `curl -d 'hello' ${location.origin}${location.pathname}api/v1/topics/${topic}/records`);
