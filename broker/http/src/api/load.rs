//! `GET /api/v1/load`: what this broker has done in about the last second.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::{Extension, Json};
use millrace_state::metadata::NodeId;
use serde::Serialize;
use tokio::time::Instant;

use super::input::{Nothing, Parameters};
use super::{ApiError, Session, Visit};
use crate::metrics::{FolderState, Histogram, ShardSnapshot, Snapshot, Traffic};

const SHORTEST_WINDOW: Duration = Duration::from_millis(750);
const LONGEST_WINDOW: Duration = Duration::from_secs(10);
const BUSIEST_TOPICS: usize = 10;

/// Recent snapshots with the times they were first seen, oldest first. Only requests add to them.
#[derive(Default)]
pub struct Samples(Mutex<VecDeque<(Instant, Arc<Snapshot>)>>);

impl Samples {
    /// Keeps `now`, and gives the newest one that is old enough to compare it with.
    fn exchange(&self, now: &Arc<Snapshot>) -> Option<Arc<Snapshot>> {
        let mut kept = self.0.lock().expect("no holder panics");
        if kept.back().is_none_or(|(_, newest)| !Arc::ptr_eq(newest, now)) {
            kept.push_back((Instant::now(), now.clone()));
        }
        let is_apart = |(seen, it): &(Instant, Arc<Snapshot>)| {
            seen.elapsed() >= SHORTEST_WINDOW && !Arc::ptr_eq(it, now)
        };
        let older = kept.iter().rposition(is_apart)?;
        kept.drain(..older);
        kept.front().filter(|(seen, _)| seen.elapsed() <= LONGEST_WINDOW).map(|(_, it)| it.clone())
    }
}

#[derive(Serialize)]
pub struct Load {
    broker_id: NodeId,
    timestamp: i64,
    window_ms: i64,
    uptime_seconds: i64,
    resident_bytes: Option<u64>,
    #[serde(flatten)]
    rates: Rates,
    cores: Vec<Core>,
    requests: Vec<Requests>,
    topics: Vec<Topic>,
    folders: Vec<Folder>,
}

#[derive(Serialize)]
struct Rates {
    bytes_in_per_second: u64,
    bytes_out_per_second: u64,
    records_in_per_second: f64,
    records_out_per_second: f64,
}

#[derive(Serialize)]
struct Core {
    shard: usize,
    cpu: usize,
    busy: f64,
    stalled: bool,
    partitions: usize,
    leaders: usize,
    connections: usize,
    requests_per_second: f64,
}

#[derive(Serialize)]
struct Requests {
    api: String,
    per_second: f64,
    p50_ms: Option<f64>,
    p99_ms: Option<f64>,
}

#[derive(Serialize)]
struct Topic {
    name: String,
    #[serde(flatten)]
    rates: Rates,
}

#[derive(Serialize)]
struct Folder {
    path: String,
    state: &'static str,
    log_bytes: u64,
    total_bytes: Option<u64>,
    free_bytes: Option<u64>,
}

pub async fn measure(
    Extension(session): Visit,
    Extension(samples): Extension<Arc<Samples>>,
    _: Parameters<Nothing>,
) -> Result<Json<Load>, ApiError> {
    session.require_describe_cluster()?;
    let mut now = session.snapshot().await;
    let earlier = match samples.exchange(&now) {
        Some(earlier) => earlier,
        None => {
            tokio::time::sleep(SHORTEST_WINDOW).await;
            let earlier = std::mem::replace(&mut now, session.snapshot().await);
            samples.exchange(&now);
            earlier
        }
    };
    Ok(Json(compare(&*session, &earlier, &now)))
}

fn rounded(number: f64) -> f64 {
    (number * 1000.0).round() / 1000.0
}

/// Its length in seconds.
#[derive(Clone, Copy)]
struct Window(f64);

impl Window {
    fn rate(self, earlier: u64, now: u64) -> f64 {
        rounded(now.saturating_sub(earlier) as f64 / self.0)
    }

    fn rates(self, earlier: Traffic, now: Traffic) -> Rates {
        Rates {
            bytes_in_per_second: self.rate(earlier.bytes_in, now.bytes_in) as u64,
            bytes_out_per_second: self.rate(earlier.bytes_out, now.bytes_out) as u64,
            records_in_per_second: self.rate(earlier.records_in, now.records_in),
            records_out_per_second: self.rate(earlier.records_out, now.records_out),
        }
    }

    fn core(self, shard: usize, earlier: &ShardSnapshot, now: &ShardSnapshot) -> Core {
        let requests = |it: &ShardSnapshot| it.requests.values().map(Histogram::count).sum();
        Core {
            shard,
            cpu: now.cpu,
            busy: rounded(((now.busy_seconds - earlier.busy_seconds) / self.0).clamp(0.0, 1.0)),
            stalled: now.stalled_seconds > 0.0,
            partitions: now.partitions,
            leaders: now.leaders,
            connections: now.connections,
            requests_per_second: self.rate(requests(earlier), requests(now)),
        }
    }
}

fn totals(snapshot: &Snapshot) -> (Traffic, BTreeMap<&str, Histogram>) {
    let (mut traffic, mut requests) = (Traffic::default(), BTreeMap::<_, Histogram>::new());
    for shard in &snapshot.shards {
        traffic += shard.traffic;
        shard.requests.iter().for_each(|(api, times)| requests.entry(api.as_str()).or_default().add(times));
    }
    (traffic, requests)
}

fn compare(session: &(dyn Session + 'static), earlier: &Snapshot, now: &Snapshot) -> Load {
    let window_ms = (now.taken_at_ms - earlier.taken_at_ms).max(1);
    let window = Window(window_ms as f64 / 1000.0);
    let ((traffic_then, requests_then), (traffic, requests)) = (totals(earlier), totals(now));
    let requests = requests.into_iter().filter_map(|(api, times)| {
        let times = times.since(requests_then.get(api).unwrap_or(&Histogram::default()));
        let ms = |fraction| times.quantile(fraction).map(|seconds| rounded(seconds * 1000.0));
        let per_second = window.rate(0, times.count());
        (times.count() > 0).then(|| Requests {
            api: api.to_owned(),
            per_second,
            p50_ms: ms(0.5),
            p99_ms: ms(0.99),
        })
    });
    let topics = now.topics.iter().filter_map(|(name, topic)| {
        let then = earlier.topics.get(name).map(|it| it.traffic).unwrap_or_default();
        (then != topic.traffic && session.may_describe_topic(name))
            .then(|| Topic { name: name.to_string(), rates: window.rates(then, topic.traffic) })
    });
    let mut topics: Vec<_> = topics.collect();
    topics.sort_by_key(|it| std::cmp::Reverse(it.rates.bytes_in_per_second + it.rates.bytes_out_per_second));
    topics.truncate(BUSIEST_TOPICS);
    let folders = now.folders.iter().map(|folder| Folder {
        path: folder.path.clone(),
        state: match folder.state {
            FolderState::Online => "online",
            FolderState::Full => "full",
            FolderState::Offline => "offline",
        },
        log_bytes: folder.log_bytes,
        total_bytes: folder.total_and_free_bytes.map(|(total, _)| total),
        free_bytes: folder.total_and_free_bytes.map(|(_, free)| free),
    });
    let cores = earlier.shards.iter().zip(&now.shards).enumerate();
    Load {
        broker_id: session.broker_id(),
        timestamp: now.taken_at_ms,
        window_ms,
        uptime_seconds: (now.taken_at_ms - now.process.started_at_ms).max(0) / 1000,
        resident_bytes: now.process.resident_bytes,
        rates: window.rates(traffic_then, traffic),
        cores: cores.map(|(shard, (earlier, now))| window.core(shard, earlier, now)).collect(),
        requests: requests.collect(),
        topics,
        folders: folders.collect(),
    }
}
