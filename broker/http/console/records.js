// The record browser: where to read from, paging, and the live tail. Its whole state is in the address.

import { ApiError, get, queryString, rest } from "./api.js";
import { h, update } from "./dom.js";
import { localTime, plural } from "./format.js";
import { recordRow, recordTitles, stepByArrows } from "./record-list.js";
import { curlAdvice, empty, failure, loading, recordsHref } from "./widgets.js";

const PAGE_RECORDS = 50;
const MAX_LIVE_ROWS = 300;
/** The most that one read of the API takes. */
const MAX_PARTITIONS = 512;
/** Large records may need several reads for one page. */
const MAX_READS = 8;

/** @typedef {Record<string, string | number | null>} Parameters */

/**
 * @param {Visit} visit
 * @param {Topic} topic
 */
export function browse({ main, query, signal }, topic) {
  const results = h("div", { class: "card" });
  let reading = new AbortController();
  /** @param {URLSearchParams} wanted */
  const start = (wanted) => {
    reading.abort();
    reading = new AbortController();
    new Browser(topic, wanted, results, AbortSignal.any([signal, reading.signal])).start();
  };
  if (topic.partition_count > MAX_PARTITIONS && !query.has("partition")) query.set("partition", "0");
  const form = controls(topic, query, (parameters, keepsRows) => {
    const href = recordsHref(topic.name, parameters);
    if (href !== location.hash) history.pushState(null, "", href);
    if (keepsRows) {
      reading.abort();
      results.querySelector("footer")?.replaceChildren("Paused");
    } else start(new URLSearchParams(queryString(parameters)));
  });
  main.append(form, results);
  start(query);
}

/**
 * @param {Topic} topic
 * @param {URLSearchParams} query
 * @param {(parameters: Parameters, keepsRows: boolean) => void} apply
 */
function controls(topic, query, apply) {
  /** @type {(options: string[][], chosen: string) => HTMLSelectElement} */
  const select = (options, chosen) =>
    h("select", {}, options.map(([value, text]) => h("option", { value, selected: value === chosen }, text)));
  const indexes = topic.partitions.map((it) => [String(it.partition), String(it.partition)]);
  const partition = select(indexes.length > MAX_PARTITIONS ? indexes : [["", "All"], ...indexes], query.get("partition") ?? "");
  const [givenOffset, givenTime] = [query.get("offset"), query.get("time")];
  const mode = givenTime ? "time" : givenOffset === "earliest" ? "oldest" : givenOffset ? "offset" : "newest";
  const from = select([["newest", "Newest"], ["oldest", "Oldest"], ["offset", "Offset"], ["time", "Time"]], mode);
  const offset = h("input", { type: "number", min: 0, required: true, "aria-label": "Offset", value: mode === "offset" ? givenOffset : 0 });
  const moment = localTime(Number(givenTime) || Date.now() - 60_000).slice(0, 19);
  const time = h("input", { type: "datetime-local", step: 1, required: true, "aria-label": "Time", value: moment });
  const committed = h("input", { type: "checkbox", checked: query.get("isolation") === "read_committed" });
  const live = h("input", { type: "checkbox", checked: query.has("live") });
  const form = h(
    "form",
    { class: "controls" },
    h("label", {}, "Partition", partition),
    h("label", {}, "From", from),
    offset,
    time,
    h("button", {}, "Show"),
    h("label", { class: "apart", title: "Leave out open and aborted transactions" }, committed, "Committed only"),
    h("label", {}, live, "Live tail"),
  );
  const fit = () => {
    offset.hidden = offset.disabled = from.value !== "offset";
    time.hidden = time.disabled = from.value !== "time";
  };
  /** @param {Event} event */
  const submit = (event) => {
    event.preventDefault();
    if (event.target === live && live.checked) from.value = "newest";
    live.checked &&= from.value === "newest";
    fit();
    if (!form.checkValidity()) return;
    const parameters = {
      partition: partition.value || null,
      offset: from.value === "oldest" ? "earliest" : offset.hidden ? null : offset.value,
      time: time.hidden ? null : new Date(time.value).getTime(),
      isolation: committed.checked ? "read_committed" : null,
      live: live.checked ? 1 : null,
    };
    apply(parameters, event.target === live && !live.checked);
  };
  form.addEventListener("submit", submit);
  for (const control of [partition, from, committed, live]) control.addEventListener("change", submit);
  fit();
  return form;
}

class Browser {
  /**
   * @param {Topic} topic
   * @param {URLSearchParams} query
   * @param {HTMLElement} results
   * @param {AbortSignal} signal
   */
  constructor(topic, query, results, signal) {
    this.topic = topic;
    this.query = query;
    this.signal = signal;
    this.partition = query.get("partition");
    /** How many offsets of each partition make a page. */
    this.step = Math.ceil(PAGE_RECORDS / (this.partition === null ? topic.partition_count : 1));
    this.rows = h("div", { class: "rows" });
    this.notice = h("div", {}, loading());
    this.footer = h("footer");
    this.rows.addEventListener("keydown", stepByArrows);
    results.replaceChildren(recordTitles(), this.rows, this.notice, this.footer);
  }

  start() {
    const { partition, query } = this;
    const [offset, time] = [query.get("offset"), query.get("time")];
    if (offset !== null || time !== null) this.attempt(() => this.forward({ partition, offset, time }));
    else if (query.has("live")) this.tail();
    else this.attempt(() => this.backward({ partition, offset: -this.step }));
  }

  /**
   * @param {() => Promise<void>} work
   * @returns {Promise<ApiError | undefined>}
   */
  async attempt(work) {
    try {
      await work();
    } catch (error) {
      if (this.signal.aborted) return;
      if (!(error instanceof ApiError)) throw error;
      update(this.notice, failure(error));
      return error;
    }
  }

  /**
   * @param {Parameters} parameters
   * @returns {Promise<Reading>}
   */
  read(parameters) {
    const query = queryString({ ...parameters, isolation: this.query.get("isolation") });
    return get(`topics/${encodeURIComponent(this.topic.name)}/records${query}`, this.signal);
  }

  /**
   * Reads from a start to `until`, or to the end as it is now. The newest record comes first.
   * @param {Parameters} start
   */
  async readStretch(start) {
    const bounds = { limit: 1000, max_bytes: 8 << 20 };
    const first = await this.read({ ...start, ...bounds });
    const until = start.until ?? first.partitions.map((it) => `${it.partition}:${it.end_offset}`).join(",");
    let [last, records] = [first, first.records];
    for (let reads = 1; !last.caught_up && reads < MAX_READS; reads++) {
      last = await this.read({ cursor: last.cursor, until, ...bounds });
      records = records.concat(last.records);
    }
    return { records: records.reverse(), partitions: first.partitions, cursor: last.cursor };
  }

  /** @param {Parameters} start */
  async forward(start) {
    const { records, cursor, caught_up } = await this.read({ ...start, limit: PAGE_RECORDS });
    const rows = this.append(records, empty("No records from here", "There is nothing at or after this place yet."));
    if (this.query.has("open") && !start.cursor && rows.length > 0) rows[0].open = true;
    this.offer("oldest first", caught_up ? "Look for newer" : "Show newer", () => this.forward({ cursor }));
  }

  /** @param {Parameters} start */
  async backward(start) {
    const { records, partitions } = await this.readStretch(start);
    const longer = partitions.filter((it) => it.first_offset > it.start_offset);
    const hidden = empty("No records at the end", "The last offsets hold only markers or aborted records.");
    this.append(records, longer.length > 0 ? hidden : empty("No records yet", "Send one:", curlAdvice(this.topic.name)));
    const step = Math.ceil(PAGE_RECORDS / longer.length);
    /** @param {number} back */
    const cursor = (back) => longer.map((it) => `${it.partition}:${Math.max(it.first_offset - back, 0)}`).join(",");
    this.offer("newest first", longer.length > 0 && "Show older", () => this.backward({ cursor: cursor(step), until: cursor(0) }));
  }

  /**
   * @param {LogRecord[]} records
   * @param {Child} whenNone
   */
  append(records, whenNone) {
    const rows = records.map((record) => recordRow(this.topic.name, record));
    this.rows.append(...rows);
    update(this.notice, this.rows.childElementCount === 0 && whenNone);
    return rows;
  }

  /**
   * @param {string} order
   * @param {string | false} label
   * @param {() => Promise<void>} more
   */
  offer(order, label, more) {
    const hadFocus = this.footer.contains(document.activeElement);
    const button = h("button", { hidden: !label }, label);
    button.addEventListener("click", async () => {
      if (button.ariaDisabled) return;
      button.ariaDisabled = "true";
      await this.attempt(more);
      button.ariaDisabled = null;
    });
    this.footer.replaceChildren(`${plural(this.rows.childElementCount, "record")}, ${order}`, button);
    if (hadFocus) button.focus({ preventScroll: true });
  }

  /** A topic can be faster than any screen, so a tail that falls behind jumps to the end and says so. */
  async tail() {
    /** @type {Map<number, number>} the offset after each partition's last shown record */
    const seen = new Map();
    /** @type {string | null} */
    let cursor = null;
    let hasSkipped = false;
    const advance = async () => {
      const following = cursor === null ? null : await this.read({ cursor, wait_ms: 20_000, limit: 2 * PAGE_RECORDS });
      const newest = following?.caught_up ? null : await this.readStretch({ partition: this.partition, offset: -this.step });
      hasSkipped ||= following !== null && newest !== null;
      cursor = (newest ?? following)?.cursor ?? null;
      for (const record of [...(following?.records ?? []), ...(newest?.records.reverse() ?? [])]) {
        if (record.offset < (seen.get(record.partition) ?? 0)) continue;
        seen.set(record.partition, record.offset + 1);
        this.rows.prepend(recordRow(this.topic.name, record));
      }
      for (const row of [...this.rows.children].slice(MAX_LIVE_ROWS)) if (!row.hasAttribute("open")) row.remove();
      this.append([], empty("Waiting for records", "They appear here as they arrive."));
      const skips = hasSkipped && h("span", {}, "The topic is faster than this page, so some records are left out.");
      update(this.footer, h("span", { class: "badge good" }, "Live"), skips);
    };
    while (!this.signal.aborted) {
      const error = await this.attempt(advance);
      if (error?.status === 401 || error?.status === 403) return;
      await rest(error ? 2000 : 500);
    }
  }
}
