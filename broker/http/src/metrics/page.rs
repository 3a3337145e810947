//! The metrics: their names, meanings and labels. `docs/monitoring.md` lists the same.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::text::Text;
use super::{Event, FolderState, Groups, Histogram, Phase, ShardSnapshot, Snapshot, Topic, Traffic};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PageLimits {
    pub topics: usize,
    /// Pairs of a group and a topic.
    pub group_lags: usize,
}

/// Without `groups`, their metrics are absent, since zeros would say that all is well.
pub fn render(snapshot: &Snapshot, groups: Option<&Groups>, limits: PageLimits) -> String {
    let mut text = Text::default();
    node(&mut text, snapshot);
    process(&mut text, snapshot);
    quorum(&mut text, snapshot);
    events(&mut text, snapshot);
    if !snapshot.shards.is_empty() {
        requests(&mut text, snapshot);
        traffic(&mut text, snapshot);
        topics(&mut text, snapshot, limits.topics);
        shards(&mut text, &snapshot.shards);
        replication(&mut text, snapshot);
        folders(&mut text, snapshot);
    }
    if let Some(groups) = groups {
        lags(&mut text, groups, limits.group_lags);
    }
    text.0
}

fn node(text: &mut Text, snapshot: &Snapshot) {
    let roles = match (snapshot.is_broker, snapshot.is_controller) {
        (true, true) => "broker,controller",
        (true, false) => "broker",
        (false, _) => "controller",
    };
    let phases = [("starting", Phase::Starting), ("serving", Phase::Serving), ("stopping", Phase::Stopping)];
    text.gauge("millrace_node_state", "1 for the state that the node is in.")
        .by("state", phases.map(|(name, phase)| (name, u8::from(phase == snapshot.phase))));
    let Some(cluster) = &snapshot.cluster else { return };
    let (node_id, version) = (cluster.node_id.to_string(), env!("CARGO_PKG_VERSION"));
    text.gauge("millrace_node_info", "Which node this is.").series(
        &[("cluster_id", &cluster.id), ("node_id", &node_id), ("roles", roles), ("version", version)],
        1,
    );
    text.gauge("millrace_cluster_brokers", "Registered brokers.")
        .by("state", [("live", cluster.live_brokers), ("fenced", cluster.fenced_brokers)]);
    text.gauge("millrace_cluster_topics", "Topics in the cluster.").value(cluster.topics);
    text.gauge("millrace_cluster_partitions", "Partitions in the cluster.").value(cluster.partitions);
    text.gauge("millrace_cluster_offline_partitions", "Partitions in the cluster that have no leader.")
        .value(cluster.offline_partitions);
}

fn process(text: &mut Text, Snapshot { process, .. }: &Snapshot) {
    text.gauge("process_start_time_seconds", "When the process started, since 1970.")
        .value(process.started_at_ms as f64 / 1e3);
    text.counter("process_cpu_seconds_total", "User and system CPU time.").value(process.cpu_seconds);
    for (name, help, value) in [
        ("process_resident_memory_bytes", "Resident memory, without the page cache.", process.resident_bytes),
        ("process_threads", "Threads.", process.threads),
        ("process_open_fds", "Open file descriptors.", process.open_descriptors),
        ("process_max_fds", "The limit on open file descriptors.", process.max_descriptors),
    ] {
        if let Some(value) = value {
            text.gauge(name, help).value(value);
        }
    }
}

fn quorum(text: &mut Text, Snapshot { quorum, .. }: &Snapshot) {
    text.gauge(
        "millrace_quorum_has_active_controller",
        "1 if this node is in touch with an active controller.",
    )
    .value(u8::from(quorum.has_active_controller));
    text.gauge("millrace_quorum_is_active_controller", "1 on the active controller.")
        .value(u8::from(quorum.is_active_controller));
    text.gauge("millrace_quorum_term", "The Raft term, which rises with each election.").value(quorum.term);
    text.gauge("millrace_quorum_applied_index", "The last metadata entry that this node has applied.")
        .value(quorum.position);
    text.gauge("millrace_quorum_voters", "Controllers with a vote.").value(quorum.voters);
    text.gauge("millrace_quorum_reachable_voters", "Voters that answer this node.")
        .value(quorum.reachable_voters);
}

fn events(text: &mut Text, snapshot: &Snapshot) {
    for (event, name, help) in [
        (Event::FailedLogin, "millrace_failed_logins_total", "Logins that were refused."),
        (
            Event::FailedHandshake,
            "millrace_failed_handshakes_total",
            "TLS handshakes of Kafka clients that failed.",
        ),
        (Event::Denial, "millrace_authorization_denials_total", "Operations that the ACLs refused."),
        (Event::Throttle, "millrace_throttled_requests_total", "Requests that a quota held back."),
        (
            Event::RefusedConnection,
            "millrace_connections_refused_total",
            "Connections that a limit kept out.",
        ),
        (Event::DroppedConnection, "millrace_connections_dropped_total", "Connections closed for a fault."),
    ] {
        text.counter(name, help).value(snapshot.events[event as usize]);
    }
}

fn requests(text: &mut Text, snapshot: &Snapshot) {
    // A rate misses the first value of a series, so the main ones start at zero.
    let mut durations = BTreeMap::from(["Produce", "Fetch"].map(|api| (api, Histogram::default())));
    let mut errors = BTreeMap::<_, u64>::new();
    for shard in &snapshot.shards {
        shard.requests.iter().for_each(|(api, more)| durations.entry(api).or_default().add(more));
        shard.errors.iter().for_each(|(kind, count)| *errors.entry(kind).or_default() += count);
    }
    text.counter("millrace_requests_total", "Requests that were handled.")
        .by("api", durations.iter().map(|(api, histogram)| (api, histogram.count())));
    let mut family =
        text.histogram("millrace_request_duration_seconds", "From a whole request to its reply.");
    durations.iter().for_each(|(api, histogram)| family.distribution(("api", api), histogram));
    let mut family =
        text.counter("millrace_request_errors_total", "Partitions that a Produce or Fetch failed on.");
    errors.iter().for_each(|((api, error), count)| family.series(&[("api", api), ("error", error)], count));
    text.gauge("millrace_connections_limit", "The most client connections that the broker takes.")
        .value(snapshot.connection_limit);
}

fn traffic(text: &mut Text, snapshot: &Snapshot) {
    let mut all = Traffic::default();
    snapshot.shards.iter().for_each(|shard| all += shard.traffic);
    text.counter("millrace_in_bytes_total", "Bytes of batches taken from producers.").value(all.bytes_in);
    text.counter("millrace_in_records_total", "Records taken from producers.").value(all.records_in);
    text.counter("millrace_out_bytes_total", "Bytes of batches given to consumers.").value(all.bytes_out);
    text.counter("millrace_out_records_total", "Offsets given to consumers.").value(all.records_out);
}

fn topics(text: &mut Text, snapshot: &Snapshot, limit: usize) {
    let mut shown: Vec<_> = snapshot.topics.iter().collect();
    shown.sort_by_key(|(_, it)| Reverse((it.traffic.bytes_in + it.traffic.bytes_out, it.size_bytes)));
    shown.truncate(limit);
    let each = |figure: fn(&Topic) -> u64| shown.iter().map(move |(name, topic)| (name, figure(topic)));
    text.counter("millrace_topic_in_bytes_total", "Bytes of batches taken from producers.")
        .by("topic", each(|it| it.traffic.bytes_in));
    text.counter("millrace_topic_in_records_total", "Records taken from producers.")
        .by("topic", each(|it| it.traffic.records_in));
    text.counter("millrace_topic_out_bytes_total", "Bytes of batches given to consumers.")
        .by("topic", each(|it| it.traffic.bytes_out));
    text.counter("millrace_topic_out_records_total", "Offsets given to consumers.")
        .by("topic", each(|it| it.traffic.records_out));
    text.gauge("millrace_topic_size_bytes", "The size of this broker's replicas.")
        .by("topic", each(|it| it.size_bytes));
    text.gauge("millrace_topics_left_out", "Topics past http.metrics.max.topics.")
        .value(snapshot.topics.len() - shown.len());
}

fn shards(text: &mut Text, shards: &[ShardSnapshot]) {
    let each = |figure: fn(&ShardSnapshot) -> f64| {
        shards.iter().enumerate().map(move |(index, shard)| (index.to_string(), figure(shard)))
    };
    text.counter("millrace_shard_busy_seconds_total", "CPU time of the shard's thread.")
        .by("shard", each(|it| it.busy_seconds));
    text.gauge("millrace_shard_stalled_seconds", "For how long the shard has not answered.")
        .by("shard", each(|it| it.stalled_seconds));
    text.gauge("millrace_shard_partitions", "Replicas on the shard.")
        .by("shard", each(|it| it.partitions as f64));
    text.gauge("millrace_shard_leaders", "Partitions that the shard leads.")
        .by("shard", each(|it| it.leaders as f64));
    text.gauge("millrace_shard_connections", "Connections on the shard.")
        .by("shard", each(|it| it.connections as f64));
}

fn replication(text: &mut Text, Snapshot { replication, .. }: &Snapshot) {
    text.gauge("millrace_under_replicated_partitions", "Partitions led here with a replica out of sync.")
        .value(replication.under_replicated);
    text.gauge(
        "millrace_under_min_isr_partitions",
        "Partitions led here that are below min.insync.replicas.",
    )
    .value(replication.under_min_isr);
    text.gauge("millrace_reassigning_partitions", "Partitions led here whose replicas are moving.")
        .value(replication.reassigning);
    text.counter("millrace_isr_shrinks_total", "Replicas that left the ISR of a partition led here.")
        .value(replication.isr_shrinks);
    text.counter("millrace_isr_expands_total", "Replicas that joined the ISR of a partition led here.")
        .value(replication.isr_expands);
    text.counter("millrace_replication_in_bytes_total", "Bytes copied from leaders.")
        .value(replication.bytes_in);
    text.counter("millrace_replication_out_bytes_total", "Bytes given to followers.")
        .value(replication.bytes_out);
}

fn folders(text: &mut Text, Snapshot { folders, .. }: &Snapshot) {
    let states =
        [("online", FolderState::Online), ("full", FolderState::Full), ("offline", FolderState::Offline)];
    let mut family = text.gauge("millrace_log_dir_state", "1 for the state that the log folder is in.");
    for folder in folders {
        for (name, state) in states {
            family.series(&[("path", &folder.path), ("state", name)], u8::from(state == folder.state));
        }
    }
    text.gauge("millrace_log_dir_size_bytes", "The size of the replicas in the log folder.")
        .by("path", folders.iter().map(|it| (&it.path, it.log_bytes)));
    let volumes = || folders.iter().filter_map(|it| Some((&it.path, it.total_and_free_bytes?)));
    text.gauge("millrace_log_dir_capacity_bytes", "The size of the log folder's volume.")
        .by("path", volumes().map(|(path, (total, _))| (path, total)));
    text.gauge("millrace_log_dir_free_bytes", "What is free on the log folder's volume.")
        .by("path", volumes().map(|(path, (_, free))| (path, free)));
}

fn lags(text: &mut Text, groups: &Groups, limit: usize) {
    let mut shown: Vec<_> = groups.lags.iter().collect();
    shown.sort_by_key(|lag| Reverse((lag.members > 0, lag.records)));
    shown.truncate(limit);
    text.gauge("millrace_groups", "Groups that this broker coordinates.").value(groups.count);
    text.gauge("millrace_group_members", "Members of a group whose lag is shown.")
        .by("group", BTreeMap::from_iter(shown.iter().map(|lag| (&lag.group, lag.members))));
    let mut family =
        text.gauge("millrace_group_lag_records", "Offsets between the group's commits and the ends.");
    shown.iter().for_each(|lag| family.series(&[("group", &lag.group), ("topic", &lag.topic)], lag.records));
    let mut family =
        text.gauge("millrace_group_lag_seconds", "The age of the oldest record past the group's commits.");
    for (lag, seconds) in shown.iter().filter_map(|lag| Some((lag, lag.seconds?))) {
        family.series(&[("group", &lag.group), ("topic", &lag.topic)], seconds);
    }
    text.gauge("millrace_group_lags_left_out", "Pairs of group and topic past http.metrics.max.group.lags.")
        .value(groups.lags.len() - shown.len());
    text.gauge("millrace_group_unmeasured_offsets", "Committed offsets whose lag could not be measured.")
        .value(groups.unmeasured_offsets);
}
