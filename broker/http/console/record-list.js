// The rows of the record browser. Each opens to show its record in full.

import { queryString } from "./api.js";
import { inFull, preview } from "./content.js";
import { h } from "./dom.js";
import { bytes, localTime } from "./format.js";
import { recordsHref } from "./widgets.js";

const MAX_HEADERS = 200;

/**
 * @param {string} topic
 * @param {LogRecord} record
 */
function detail(topic, record) {
  const { partition, offset, headers = [] } = record;
  const json = `api/v1/topics/${encodeURIComponent(topic)}/records${queryString({ partition, offset, limit: 1 })}`;
  const links = [h("a", { href: recordsHref(topic, { partition, offset, open: 1 }) }, "Link to this record"), h("a", { href: json }, "JSON")];
  const contents = record.omitted_bytes
    ? h("p", {}, "This record is too large for HTTP. Read it with millrace consume.")
    : [
        record.key !== null && inFull("Key", record.key, record.key_encoding),
        inFull("Value", record.value, record.value_encoding),
        headers.slice(0, MAX_HEADERS).map((it) => inFull(["Header ", h("code", {}, preview(it.key, it.key_encoding))], it.value, it.value_encoding)),
        headers.length > MAX_HEADERS && h("p", { class: "muted" }, `The JSON link has all ${headers.length} headers.`),
      ];
  return h("div", { class: "detail" }, contents, h("p", { class: "chips" }, links));
}

/**
 * @param {string} topic
 * @param {LogRecord} record
 */
export function recordRow(topic, record) {
  const omitted = record.omitted_bytes && h("i", { class: "muted" }, `${bytes(record.omitted_bytes)}, not shown`);
  const cells = [
    localTime(record.timestamp),
    String(record.partition),
    String(record.offset),
    !omitted && preview(record.key, record.key_encoding),
    omitted || preview(record.value, record.value_encoding),
  ];
  const row = h("details", { class: "record" }, h("summary", { class: "cells" }, cells.map((cell) => h("span", {}, cell))));
  row.addEventListener("toggle", () => row.append(detail(topic, record)), { once: true });
  return row;
}

export const recordTitles = () =>
  h("div", { class: "cells titles" }, ["Time", "Partition", "Offset", "Key", "Value"].map((title) => h("span", {}, title)));

/** @param {KeyboardEvent} event */
export function stepByArrows(event) {
  const row = event.target instanceof HTMLElement && event.target.matches("summary") && event.target.parentElement;
  if (!row || !["ArrowDown", "ArrowUp"].includes(event.key)) return;
  event.preventDefault();
  (event.key === "ArrowDown" ? row.nextElementSibling : row.previousElementSibling)?.querySelector("summary")?.focus();
}
