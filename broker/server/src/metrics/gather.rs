//! Puts a snapshot together on the HTTP thread, from one job on each shard.

use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use foldhash::HashMap;
use futures_util::future::join_all;
use millrace_http::metrics::{Folder, FolderState, ShardSnapshot, Snapshot};
use millrace_runtime::now_ms;
use millrace_state::metadata::Image;
use millrace_wire::TopicId;
use tokio::sync::Mutex;

use super::counters::{COUNTERS, Counters, other_events};
use super::probe::Probe;
use super::{metadata, process};
use crate::http::Context;
use crate::node::{Node, on_shard};
use crate::shard::Shard;

pub struct Gatherer {
    started_at_ms: i64,
    shard_cpus: Vec<usize>,
    probes: Mutex<Probes>,
}

#[derive(Default)]
struct Probes {
    shards: Vec<Probe<Report>>,
}

/// One shard's answer.
#[derive(Default)]
struct Report {
    counters: Counters,
    busy_seconds: f64,
    partitions: usize,
    leaders: usize,
    bytes_by_topic: HashMap<TopicId, u64>,
    bytes_by_folder: Vec<u64>,
}

impl Gatherer {
    pub fn new(shard_cpus: &[usize]) -> Self {
        Self { started_at_ms: now_ms(), shard_cpus: shard_cpus.into(), probes: Mutex::default() }
    }

    pub async fn gather(&self, context: &Context) -> Snapshot {
        let (phase, node, roles) = (context.phase(), context.node(), context.config.quorum.roles);
        let mut probes = self.probes.lock().await;
        if let Some(node) = node {
            probes.renew(node).await;
        }
        let image = context.image();
        let mut snapshot = Snapshot {
            taken_at_ms: now_ms(),
            phase,
            is_broker: roles.broker,
            is_controller: roles.controller,
            cluster: image.as_ref().zip(context.node_id()).map(|(image, id)| metadata::cluster(image, id)),
            quorum: context.control().map(|control| control.standing()).unwrap_or_default(),
            events: other_events(),
            process: process::read(self.started_at_ms),
            ..Snapshot::default()
        };
        if let Some((node, image)) = node.zip(image) {
            self.describe_broker(&mut snapshot, node, &image, &probes);
        }
        snapshot
    }

    fn describe_broker(&self, snapshot: &mut Snapshot, node: &Node, image: &Image, probes: &Probes) {
        snapshot.replication = metadata::isr_health(image, node.id);
        snapshot.connection_limit = crate::admission::most_connections(node, image);
        for folder in node.folder_states() {
            let state = match folder.offline_cause {
                Some(_) => FolderState::Offline,
                None if folder.is_full => FolderState::Full,
                None => FolderState::Online,
            };
            let is_measured = state != FolderState::Offline && folder.total_bytes > 0;
            snapshot.folders.push(Folder {
                path: folder.path.to_string_lossy().into_owned(),
                state,
                log_bytes: 0,
                total_and_free_bytes: is_measured.then_some((folder.total_bytes, folder.free_bytes)),
            });
        }
        for ((probe, door), &cpu) in probes.shards.iter().zip(&node.doors).zip(&self.shard_cpus) {
            let report = &probe.last_answer;
            snapshot.shards.push(ShardSnapshot {
                cpu,
                stalled_seconds: probe.stalled_for().as_secs_f64(),
                busy_seconds: report.busy_seconds,
                partitions: report.partitions,
                leaders: report.leaders,
                connections: door.connections.load(Ordering::Relaxed),
                traffic: report.counters.traffic,
                requests: report.counters.requests(),
                errors: report.counters.errors(),
            });
            report.add_to(snapshot, image);
        }
    }
}

impl Probes {
    async fn renew(&mut self, node: &Arc<Node>) {
        self.shards.resize_with(node.doors.len(), Probe::default);
        let shards = self.shards.iter_mut().enumerate().map(|(index, probe)| {
            let node = node.clone();
            let asking = async move { on_shard(&node.doors[index], Report::of).await };
            probe.renew(|| tokio::spawn(async { asking.await.expect("a shard never drops its tasks") }))
        });
        join_all(shards).await;
    }
}

impl Report {
    async fn of(shard: Rc<Shard>) -> Self {
        const PARTITIONS_PER_PAUSE: usize = 64;
        let (partitions, view) = (shard.open_partitions(), shard.view());
        let mut report = Self {
            counters: COUNTERS.with_borrow(Counters::clone),
            busy_seconds: millrace_runtime::thread_cpu_time().as_secs_f64(),
            partitions: partitions.len(),
            bytes_by_folder: vec![0; shard.node.folders.log_dirs.len()],
            ..Self::default()
        };
        for some in partitions.chunks(PARTITIONS_PER_PAUSE) {
            for partition in some {
                let bytes = partition.log().size_bytes();
                report.leaders += usize::from(partition.leads() && !partition.is_closed());
                *report.bytes_by_topic.entry(partition.id.topic).or_default() += bytes;
                if let Some(index) =
                    view.topic(partition.id.topic).and_then(|it| it.log_dir(partition.id.partition))
                {
                    report.bytes_by_folder[index] += bytes;
                }
            }
            millrace_runtime::pause().await;
        }
        report
    }

    fn add_to(&self, snapshot: &mut Snapshot, image: &Image) {
        let Counters { topics, replication, events, .. } = &self.counters;
        let name = |id| image.topics.get(id).map(|topic| topic.name.clone());
        for (name, bytes) in self.bytes_by_topic.iter().filter_map(|(id, bytes)| Some((name(id)?, bytes))) {
            snapshot.topics.entry(name).or_default().size_bytes += bytes;
        }
        for (name, &traffic) in topics.iter().filter_map(|(id, traffic)| Some((name(id)?, traffic))) {
            snapshot.topics.entry(name).or_default().traffic += traffic;
        }
        snapshot.folders.iter_mut().zip(&self.bytes_by_folder).for_each(|(it, bytes)| it.log_bytes += bytes);
        snapshot.events.iter_mut().zip(events).for_each(|(all, more)| *all += more);
        snapshot.replication.isr_shrinks += replication.isr_shrinks;
        snapshot.replication.isr_expands += replication.isr_expands;
        snapshot.replication.bytes_in += replication.bytes_in;
        snapshot.replication.bytes_out += replication.bytes_out;
    }
}
