//! A shard's counters: plain memory that only its thread touches.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use foldhash::HashMap;
use kafka_protocol::messages::ApiKey;
use millrace_http::metrics::{Event, Events, Histogram, Replication, Traffic};
use millrace_wire::batch::BatchHeader;
use millrace_wire::{ErrorCode, TopicId};

/// What a request counts as.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    FollowerFetch,
    Api(ApiKey),
}

impl Kind {
    pub fn of_fetch(is_follower: bool) -> Self {
        if is_follower { Self::FollowerFetch } else { Self::Api(ApiKey::Fetch) }
    }

    fn index(self) -> usize {
        match self {
            Self::FollowerFetch => 0,
            Self::Api(api) => 1 + api as usize,
        }
    }

    fn name_at(index: usize) -> String {
        ApiKey::try_from(index as i16 - 1)
            .map_or_else(|_| "FetchFollower".to_owned(), |api| format!("{api:?}"))
    }
}

#[derive(Clone, Default)]
pub(super) struct Counters {
    /// Set by the first image, which only shards get.
    pub is_gathered: bool,
    /// By [`Kind::index`].
    durations: Vec<Histogram>,
    errors: HashMap<(usize, i16), u64>,
    pub traffic: Traffic,
    pub topics: HashMap<TopicId, Traffic>,
    pub replication: Replication,
    pub events: Events,
}

thread_local! {
    pub(super) static COUNTERS: RefCell<Counters> = RefCell::default();
}

/// Of threads that are no shards.
static OTHER_EVENTS: [AtomicU64; size_of::<Events>() / size_of::<u64>()] = [const { AtomicU64::new(0) }; _];

impl Counters {
    pub fn requests(&self) -> BTreeMap<String, Histogram> {
        let seen = self.durations.iter().enumerate().filter(|(_, histogram)| histogram.count() > 0);
        seen.map(|(index, histogram)| (Kind::name_at(index), histogram.clone())).collect()
    }

    pub fn errors(&self) -> BTreeMap<(String, String), u64> {
        let name =
            |code| ErrorCode::try_from_code(code).map(|error| format!("{error:?}")).unwrap_or_default();
        self.errors
            .iter()
            .map(|(&(index, code), &count)| ((Kind::name_at(index), name(code)), count))
            .collect()
    }

    fn add(&mut self, topic: TopicId, traffic: Traffic) {
        self.traffic += traffic;
        *self.topics.entry(topic).or_default() += traffic;
    }
}

/// Any thread may call this.
pub fn count(event: Event) {
    COUNTERS.with_borrow_mut(|counters| match counters.is_gathered {
        true => counters.events[event as usize] += 1,
        false => drop(OTHER_EVENTS[event as usize].fetch_add(1, Ordering::Relaxed)),
    });
}

pub(super) fn other_events() -> Events {
    OTHER_EVENTS.each_ref().map(|count| count.load(Ordering::Relaxed))
}

pub fn note_request(kind: Kind, took: Duration) {
    COUNTERS.with_borrow_mut(|Counters { durations, .. }| {
        if durations.len() <= kind.index() {
            durations.resize_with(kind.index() + 1, Histogram::default);
        }
        durations[kind.index()].record(took);
    });
}

pub fn note_error(kind: Kind, error: ErrorCode) {
    COUNTERS
        .with_borrow_mut(|counters| *counters.errors.entry((kind.index(), error.code())).or_default() += 1);
}

pub fn note_produced(topic: TopicId, batch: &BatchHeader) {
    let traffic = Traffic {
        bytes_in: batch.size_bytes.into(),
        records_in: batch.record_count as u64,
        ..Traffic::default()
    };
    COUNTERS.with_borrow_mut(|counters| counters.add(topic, traffic));
}

pub fn note_fetched(kind: Kind, topic: TopicId, bytes: u32, offsets: i64) {
    let traffic =
        Traffic { bytes_out: bytes.into(), records_out: offsets.max(0) as u64, ..Traffic::default() };
    COUNTERS.with_borrow_mut(|counters| match kind {
        Kind::FollowerFetch => counters.replication.bytes_out += traffic.bytes_out,
        Kind::Api(_) => counters.add(topic, traffic),
    });
}

pub fn note_copied(bytes: usize) {
    COUNTERS.with_borrow_mut(|counters| counters.replication.bytes_in += bytes as u64);
}
