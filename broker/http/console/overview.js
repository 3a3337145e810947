// The first page: the cluster's brokers, and what this one is doing.

import { poll } from "./api.js";
import { h, update } from "./dom.js";
import { byteRate, bytes, count, duration, latency, percent, plural, rate } from "./format.js";
import { SPAN_MS, plot } from "./plot.js";
import { badge, bar, card, empty, failure, heading, healthBadge, loading, table, topicLink } from "./widgets.js";

/** @type {Load[]} It outlives the page, so that the plots go on after a look elsewhere. */
let samples = [];

/** @param {Visit} visit */
export function overview({ main, signal }) {
  const [summary, activity, brokers] = [h("span", { class: "facts" }), h("div", { class: "stack" }, loading()), h("div")];
  main.append(heading("Overview", null, summary), activity, brokers);
  /** @param {Cluster} cluster */
  const showCluster = (cluster) => {
    const up = cluster.brokers.filter((broker) => broker.state === "up").length;
    const all = plural(cluster.brokers.length, "broker");
    const facts = [up === cluster.brokers.length ? all : `${up} of ${all} up`, plural(cluster.topic_count, "topic")];
    update(summary, healthBadge(cluster), [...facts, plural(cluster.partition_count, "partition")].join(" · "));
    update(brokers, brokerCard(cluster));
  };
  /** @param {Load} load */
  const showLoad = (load) => {
    samples = [...samples.filter(({ timestamp }) => timestamp < load.timestamp && timestamp >= load.timestamp - SPAN_MS), load];
    update(activity, h("div", { class: "columns" }, plots()), coreCard(load), h("div", { class: "columns" }, details(load)));
  };
  poll({ path: "cluster", everyMs: 2000, signal }, showCluster, () => update(brokers));
  poll({ path: "load", everyMs: 1000, signal }, showLoad, (error) => update(activity, failure(error)));
}

function plots() {
  /** @param {Load} load */
  const produce = (load) => load.requests.find(({ api }) => api === "Produce");
  return [
    plot("Throughput", samples, { format: byteRate, least: 1000 }, [
      { name: "In", pick: (load) => load.bytes_in_per_second },
      { name: "Out", pick: (load) => load.bytes_out_per_second },
    ]),
    plot("Records", samples, { format: rate, least: 10 }, [
      { name: "In", pick: (load) => load.records_in_per_second },
      { name: "Out", pick: (load) => load.records_out_per_second },
    ]),
    plot("Produce latency", samples, { format: latency, least: 1 }, [
      { name: "Median", pick: (load) => produce(load)?.p50_ms },
      { name: "99th percentile", pick: (load) => produce(load)?.p99_ms },
    ]),
  ];
}

/** @param {Load} load */
function coreCard(load) {
  const cores = load.cores.map((core) =>
    h(
      "li",
      {},
      h("span", {}, `Shard ${core.shard} `, h("span", { class: "muted" }, `on CPU ${core.cpu}`)),
      core.stalled ? badge("bad", "Stalled") : h("b", {}, percent(core.busy)),
      bar(core.busy, core.busy > 0.85 ? "warn" : "calm"),
      h("small", {}, `${plural(core.partitions, "partition")} · ${plural(core.connections, "connection")}`),
    ),
  );
  const aside = `${bytes(load.resident_bytes)} of memory · up for ${duration(load.uptime_seconds)}`;
  return card(`Cores of broker ${load.broker_id}`, aside, h("ul", { class: "cores" }, cores));
}

/** @param {Load} load */
function details({ broker_id, topics, requests, folders }) {
  const busiest = table(topics.slice(0, 4), [
    ["Topic", (topic) => topicLink(topic.name)],
    ["In", (topic) => byteRate(topic.bytes_in_per_second), "number"],
    ["Out", (topic) => byteRate(topic.bytes_out_per_second), "number"],
  ]);
  const commonest = table([...requests].sort((a, b) => b.per_second - a.per_second).slice(0, 4), [
    ["API", (it) => it.api],
    ["Rate", (it) => rate(it.per_second), "number"],
    ["99th", (it) => latency(it.p99_ms), "number"],
  ]);
  const disks = folders.map(({ path, state, log_bytes, total_bytes, free_bytes }) => {
    const used = total_bytes && free_bytes !== null ? 1 - free_bytes / total_bytes : null;
    return h(
      "li",
      {},
      h("span", { class: "name" }, path),
      state === "online" ? h("b", {}, percent(used)) : badge("bad", state === "full" ? "Full" : "Offline"),
      bar(used ?? 0, state !== "online" ? "bad" : (used ?? 0) > 0.85 ? "warn" : "calm"),
      h("small", {}, `${bytes(log_bytes)} of logs · ${bytes(free_bytes)} free of ${bytes(total_bytes)}`),
    );
  });
  const cards = [
    card("Busiest topics", `on broker ${broker_id}`, topics.length > 0 ? busiest : empty("Quiet", "No records are coming or going.")),
    card("Requests", "fetches include their wait", requests.length > 0 ? commonest : empty("Quiet", "No client is asking.")),
    card("Log folders", null, h("ul", { class: "cores" }, disks)),
  ];
  for (const one of cards) one.classList.add("steady");
  return cards;
}

/** @type {Record<string, import("./widgets.js").Tone>} */
const TONES = { up: "good", down: "bad" };

/** @param {Cluster} cluster */
function brokerCard(cluster) {
  /** @param {Broker} broker */
  const addresses = ({ listeners }) => listeners?.map(({ name, host, port }) => `${name}://${host}:${port}`).join(", ");
  const brokers = table(cluster.brokers, [
    ["Broker", ({ id }) => [h("b", {}, String(id)), id === cluster.broker_id && h("span", { class: "muted" }, " this one")]],
    ["State", ({ state }) => badge(TONES[state] ?? "warn", state[0].toUpperCase() + state.slice(1))],
    ["Listeners", (broker) => addresses(broker) ?? "–", "mono"],
    ["Rack", ({ rack }) => rack ?? "–"],
    ["Leaders", ({ leaders }) => count(leaders), "number"],
    ["Replicas", ({ replicas }) => count(replicas), "number"],
  ]);
  return card("Brokers", `cluster ${cluster.cluster_id}`, brokers);
}
