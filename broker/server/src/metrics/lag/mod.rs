//! How far committed offsets are behind. Only a partition's leader knows, so each leader is asked.

mod groups;
mod local;
mod remote;

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use foldhash::HashMap;
use futures_util::future::join_all;
use millrace_runtime::{now_ms, pause};
use millrace_wire::TopicPartition;

pub use self::groups::of_groups;
pub use self::remote::add_times;
use crate::shard::Shard;

/// One broker is asked for the times of this many offsets at once.
const MAX_TIMED_OFFSETS: usize = 100_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Lag {
    /// The high watermark.
    pub end_offset: i64,
    pub records: i64,
    /// The age of the first record that is not committed. `None` if the leader could not tell in time.
    pub seconds: Option<f64>,
}

/// The offsets in question, by partition.
type Questions = BTreeMap<TopicPartition, BTreeSet<i64>>;
type Answers = Vec<(TopicPartition, Answer)>;

struct Answer {
    end_offset: i64,
    /// For each offset that was looked up, the timestamp of the next record. `None` if no record follows.
    times: BTreeMap<i64, Option<i64>>,
}

/// The lag of each offset. `None` where the partition has no leader that answers within a few seconds.
pub async fn measure(shard: &Rc<Shard>, offsets: &[(TopicPartition, i64)]) -> Vec<Option<Lag>> {
    const OFFSETS_PER_PAUSE: usize = 256;
    let image = shard.image();
    let mut by_leader = BTreeMap::<_, Questions>::new();
    for some in offsets.chunks(OFFSETS_PER_PAUSE) {
        for &(id, offset) in some {
            if let Some(partition) = image.partition(id).filter(|it| image.is_live(it.leader)) {
                by_leader.entry(partition.leader).or_default().entry(id).or_default().insert(offset);
            }
        }
        pause().await;
    }
    let asking = by_leader.into_iter().map(async |(leader, questions)| match leader == shard.node.id {
        true => local::ask(shard, questions).await,
        false => remote::ask(shard, leader, questions).await,
    });
    let answers: HashMap<_, _> = join_all(asking).await.into_iter().flatten().collect();
    let (mut lags, now_ms) = (Vec::with_capacity(offsets.len()), now_ms());
    for some in offsets.chunks(OFFSETS_PER_PAUSE) {
        lags.extend(some.iter().map(|(id, offset)| Some(answers.get(id)?.lag(*offset, now_ms))));
        pause().await;
    }
    lags
}

impl Answer {
    fn lag(&self, offset: i64, now_ms: i64) -> Lag {
        let records = self.end_offset.saturating_sub(offset).max(0);
        let seconds = match self.times.get(&offset) {
            _ if records == 0 => Some(0.0),
            Some(None) => Some(0.0),
            Some(&Some(written_ms @ 0..)) => Some((now_ms - written_ms).max(0) as f64 / 1e3),
            // It was not looked up, or its producer gave it no time.
            _ => None,
        };
        Lag { end_offset: self.end_offset, records, seconds }
    }
}
