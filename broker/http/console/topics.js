// The list of topics, and one topic with its records or its partitions.

import { poll } from "./api.js";
import { h, update } from "./dom.js";
import { bytes, count } from "./format.js";
import { browse } from "./records.js";
import * as ui from "./widgets.js";

/** @param {Visit} visit */
export function topicList(visit) {
  /** @param {Page & {topics: TopicSummary[]}} listing */
  const render = ({ topics }) =>
    topics.length > 0 &&
    ui.table(topics, [
      ["Name", (topic) => [ui.topicLink(topic.name), topic.internal && h("span", { class: "muted" }, " internal")]],
      ["Replicas", ui.healthBadge],
      ["Partitions", (topic) => count(topic.partition_count), "number"],
      ["Replication factor", (topic) => count(topic.replication_factor), "number"],
      ["Records", (topic) => count(topic.records), "number"],
      ["Size", (topic) => bytes(topic.size_bytes), "number"],
    ]);
  ui.listPage(visit, "Topic", render, ui.empty("No topics to show", "Send a first record:", ui.curlAdvice("greetings")));
}

/**
 * @param {Visit} visit
 * @param {string} name
 * @param {boolean} showsPartitions
 */
export function topicPage(visit, name, showsPartitions) {
  const [health, summary, body] = [h("span"), h("div", {}, ui.loading()), h("div", { class: "stack" })];
  const tabs = h(
    "nav",
    { class: "tabs", "aria-label": "Views of the topic", hidden: true },
    h("a", { href: ui.recordsHref(name), "aria-current": !showsPartitions && "page" }, "Records"),
    h("a", { href: `${ui.recordsHref(name)}/partitions`, "aria-current": showsPartitions && "page" }, "Partitions"),
  );
  visit.main.append(ui.heading(name, "Topics", health), summary, tabs, body);
  /** @param {Topic} topic */
  const show = (topic) => {
    update(health, ui.healthBadge(topic));
    update(
      summary,
      ui.stats([
        ["Records", count(topic.records)],
        ["Size", bytes(topic.size_bytes)],
        ["Partitions", count(topic.partition_count)],
        ["Replication factor", count(topic.replication_factor)],
      ]),
    );
    if (showsPartitions) update(body, settings(topic), partitions(topic));
    else if (tabs.hidden) browse({ ...visit, main: body }, topic);
    tabs.hidden = false;
  };
  const what = { path: `topics/${encodeURIComponent(name)}`, everyMs: 3000, signal: visit.signal };
  poll(what, show, (error) => update(summary, ui.failure(error)));
}

/** @param {Topic} topic */
function settings({ configs }) {
  const own = Object.entries(configs ?? {}).map(([key, value]) => h("code", {}, `${key}=${value}`));
  return own.length > 0 && ui.card("Settings", "those made on this topic", h("p", { class: "chips padded" }, own));
}

/** @param {Partition} partition */
function replicas({ leader, replicas }) {
  const chips = replicas.map(({ broker, in_sync, size_bytes }) => {
    const role = broker === leader ? "leader" : in_sync ? "in sync" : "out of sync";
    const style = broker === leader ? "leader" : in_sync ? "" : "behind";
    const title = `Broker ${broker}: ${role}, ${bytes(size_bytes)}`;
    return h("span", { class: `replica ${style}`, title }, h("b", {}, String(broker)), ` ${role}`);
  });
  return h("span", { class: "chips" }, leader === null && ui.badge("bad", "Offline"), chips);
}

/** @param {Topic} topic */
function partitions({ name, partitions }) {
  /** @param {Partition} it */
  const length = (it) => (it.end_offset === null || it.start_offset === null ? null : it.end_offset - it.start_offset);
  const longest = partitions.reduce((most, it) => Math.max(most, length(it) ?? 0), 1);
  const table = ui.table(partitions, [
    ["Partition", ({ partition }) => h("a", { href: ui.recordsHref(name, { partition }) }, String(partition))],
    ["Replicas", replicas],
    ["Start offset", (it) => count(it.start_offset), "number"],
    ["End offset", (it) => count(it.end_offset), "number"],
    ["Size", (it) => bytes(it.replicas.find(({ broker }) => broker === it.leader)?.size_bytes), "number"],
    ["Records", (it) => [count(length(it)), ui.bar((length(it) ?? 0) / longest)], "number"],
  ]);
  return h("div", { class: "card" }, table);
}
