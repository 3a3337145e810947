// The list of consumer groups, and one group with its lag and its members.

import { poll, queryString } from "./api.js";
import { h, update } from "./dom.js";
import { count, duration } from "./format.js";
import * as ui from "./widgets.js";

/** @type {Record<string, ui.Tone>} */
const TONES = { Stable: "good", Empty: "calm", Dead: "calm" };

/** @param {GroupSummary} group */
const stateBadge = ({ state }) => ui.badge(TONES[state] ?? "warn", state);

/** @param {string} id */
const shownId = (id) => id || "(no name)";

/** @param {{lag: number | null}[]} rows */
function lagCell(rows) {
  const worst = rows.reduce((most, { lag }) => Math.max(most, lag ?? 0), 1);
  return (/** @type {{lag: number | null}} */ { lag }) => [count(lag), ui.bar((lag ?? 0) / worst, "warn")];
}

/** @param {Visit} visit */
export function groupList(visit) {
  /** @param {Page & {groups: GroupSummary[], errors: Refusal[]}} listing */
  const render = ({ groups, errors }) => [
    errors.map(({ message }) => h("p", { class: "notice" }, `Some groups may be missing: ${message}`)),
    groups.length > 0 &&
      ui.table(groups, [
        ["Name", ({ id }) => h("a", { class: "name", href: `#/groups/${encodeURIComponent(id)}` }, shownId(id))],
        ["State", stateBadge],
        ["Topics", ({ topics }) => h("span", { class: "chips" }, topics?.map(ui.topicLink))],
        ["Members", (group) => count(group.member_count), "number"],
        ["Behind by", (group) => duration(group.lag_seconds), "number"],
        ["Lag", lagCell(groups), "number"],
      ]),
  ];
  ui.listPage(visit, "Group", render, ui.empty("No groups to show", "A group appears when a consumer joins it or commits an offset."));
}

/**
 * @param {Visit} visit
 * @param {string} id
 */
export function groupPage({ main, signal }, id) {
  const [state, body] = [h("span"), h("div", { class: "stack" }, ui.loading())];
  main.append(ui.heading(shownId(id), "Groups", state), body);
  /** @param {Group} group */
  const show = (group) => {
    const summary = ui.stats([
      ["Lag", count(group.lag), "records"],
      ["Behind by", duration(group.lag_seconds)],
      ["Members", count(group.member_count)],
      ["Protocol", group.type, group.assignor],
      ["Coordinator", `broker ${group.coordinator}`],
    ]);
    update(state, stateBadge(group));
    update(body, summary, ui.card("Offsets", null, offsets(group)), ui.card("Members", null, members(group)));
  };
  poll({ path: `group${queryString({ id })}`, everyMs: 2000, signal }, show, (error) => update(body, ui.failure(error)));
}

/** @param {Group} group */
function offsets({ offsets, members }) {
  if (offsets.length === 0) return ui.empty("No offsets", "The group has committed nothing yet.");
  const readers = new Map();
  for (const { client_id, assignment } of members) {
    for (const { topic, partitions } of assignment) for (const index of partitions) readers.set(`${topic} ${index}`, client_id);
  }
  /** @param {Progress} progress */
  const committed = ({ topic, partition, committed_offset: offset }) =>
    h("a", { href: ui.recordsHref(topic, { partition, offset }), title: "Show the records from here" }, count(offset));
  return ui.table(offsets, [
    ["Topic", (it) => ui.topicLink(it.topic)],
    ["Partition", (it) => String(it.partition)],
    ["Read by", (it) => h("span", { class: "name" }, readers.get(`${it.topic} ${it.partition}`) ?? "–")],
    ["Committed", committed, "number"],
    ["End offset", (it) => count(it.end_offset), "number"],
    ["Behind by", (it) => duration(it.lag_seconds), "number"],
    ["Lag", lagCell(offsets), "number"],
  ]);
}

/** @param {Group} group */
function members({ members }) {
  if (members.length === 0) return ui.empty("No members", "No consumer of this group is running.");
  /** @param {Member} member */
  const assigned = ({ assignment }) =>
    assignment.map(({ topic, partitions }) => h("div", {}, ui.topicLink(topic), ` ${partitions.join(", ")}`));
  return ui.table(members, [
    ["Client", (member) => h("span", { class: "name" }, member.client_id)],
    ["Host", (member) => member.host, "mono"],
    ["Member", (member) => h("span", { class: "name" }, member.instance_id ?? member.id), "mono"],
    ["Partitions", assigned],
  ]);
}
