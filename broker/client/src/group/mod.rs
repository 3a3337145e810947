//! Consumer groups on the classic protocol.
//!
//! [`GroupConsumer`] reads and commits on its caller's thread. A second thread holds the membership: it
//! joins, heartbeats and watches metadata, so a caller that blocks on its output keeps its partitions. The
//! two meet in one shared `Phase`, and the member rejoins only once the caller has stopped reading and
//! committed.

mod assignor;
mod config;
mod consumer;
mod coordinator;
mod membership;
mod protocol;
mod shared;

use std::collections::{BTreeMap, BTreeSet};

pub use config::{GroupConfig, Subscription};
pub use consumer::GroupConsumer;
pub use coordinator::{Committed, Coordinator, Generation};
pub use protocol::{decode_assignment, decode_versioned, flatten};
pub use shared::GroupHandle;

/// Topic names with partition indexes.
pub type Partitions = BTreeSet<(String, i32)>;
/// For each partition, the next offset to read.
pub type Offsets = BTreeMap<(String, i32), i64>;

pub fn indexes_by_topic(partitions: &Partitions) -> BTreeMap<&str, Vec<i32>> {
    by_topic(partitions.iter().map(|(topic, index)| (topic.as_str(), *index)))
}

/// Nests items under their topics, as requests do.
pub fn by_topic<'a, T>(items: impl IntoIterator<Item = (&'a str, T)>) -> BTreeMap<&'a str, Vec<T>> {
    let mut topics = BTreeMap::<_, Vec<_>>::new();
    for (topic, item) in items {
        topics.entry(topic).or_default().push(item);
    }
    topics
}
