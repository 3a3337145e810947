//! A leader's side: the end of each partition, and the times at some of its offsets.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use millrace_runtime::pause;
use millrace_wire::TopicPartition;

use super::{Answer, Answers, Questions};
use crate::handlers::by_owner::ByOwner;
use crate::shard::Shard;

/// Times may need the disk. What is not reached is left out, and the next round finds the rest cached.
const LOOK_UP_FOR: Duration = Duration::from_secs(1);

pub async fn ask(shard: &Rc<Shard>, questions: Questions) -> Answers {
    let mut by_owner = ByOwner::new(shard);
    for (id, offsets) in questions {
        if let Some(owner) = shard.owner(id) {
            by_owner.push(owner, (id, offsets));
        }
    }
    let groups = by_owner.into_groups(shard.id).into_iter();
    let calls = groups.map(|(owner, questions)| shard.call(owner, move |owner| answer(owner, questions)));
    join_all(calls).await.into_iter().flatten().collect()
}

async fn answer(shard: Rc<Shard>, questions: Vec<(TopicPartition, BTreeSet<i64>)>) -> Answers {
    let (mut answers, deadline) = (Vec::new(), Instant::now() + LOOK_UP_FOR);
    for (id, offsets) in questions {
        let Ok(partition) = shard.partition(id) else { continue };
        let (end_offset, mut times) = (partition.high_watermark(), BTreeMap::new());
        for &offset in offsets.range(..end_offset).take_while(|_| Instant::now() < deadline) {
            if let Ok(time) = partition.log().time_at(offset, end_offset).await {
                times.insert(offset, time);
            }
            pause().await;
        }
        answers.push((id, Answer { end_offset, times }));
        pause().await;
    }
    answers
}
