//! Asks a question of each of a request's partitions, with one message to each owning shard.

use std::rc::Rc;

use futures_util::future::join_all;
use millrace_wire::{ErrorCode, TopicPartition};

use crate::partition::Partition;
use crate::shard::{Shard, ShardId};

/// Items, each for a partition, sorted by the shard that owns it.
pub struct ByOwner<T>(Vec<Vec<T>>);

impl<T> ByOwner<T> {
    pub fn new(shard: &Shard) -> Self {
        Self(shard.node.doors.iter().map(|_| Vec::new()).collect())
    }

    pub fn push(&mut self, owner: ShardId, item: T) {
        self.0[owner.0].push(item);
    }

    /// The shards that have items. `here` comes last, so that the others start while it works.
    pub fn into_groups(self, here: ShardId) -> Vec<(ShardId, Vec<T>)> {
        let groups = self.0.into_iter().enumerate().filter(|(_, items)| !items.is_empty());
        let mut groups: Vec<_> = groups.map(|(index, items)| (ShardId(index), items)).collect();
        groups.sort_by_key(|(owner, _)| *owner == here);
        groups
    }
}

/// The answers to `questions`, each of which names its topic and partition, in the same order.
pub async fn ask<'a, Q, A, F>(
    shard: &Rc<Shard>,
    questions: impl Iterator<Item = (&'a str, i32, Q)>,
    answer: fn(Rc<Partition>, Q) -> F,
) -> Vec<Result<A, ErrorCode>>
where
    Q: Send + 'static,
    A: Send + 'static,
    F: Future<Output = Result<A, ErrorCode>> + 'static,
{
    ask_through(Shard::partition, shard, questions, answer).await
}

/// As [`ask`], but followers answer too.
pub async fn ask_replicas<'a, Q, A, F>(
    shard: &Rc<Shard>,
    questions: impl Iterator<Item = (&'a str, i32, Q)>,
    answer: fn(Rc<Partition>, Q) -> F,
) -> Vec<Result<A, ErrorCode>>
where
    Q: Send + 'static,
    A: Send + 'static,
    F: Future<Output = Result<A, ErrorCode>> + 'static,
{
    ask_through(Shard::replica, shard, questions, answer).await
}

async fn ask_through<'a, Q, A, F>(
    find: fn(&Shard, TopicPartition) -> Result<Rc<Partition>, ErrorCode>,
    shard: &Rc<Shard>,
    questions: impl Iterator<Item = (&'a str, i32, Q)>,
    answer: fn(Rc<Partition>, Q) -> F,
) -> Vec<Result<A, ErrorCode>>
where
    Q: Send + 'static,
    A: Send + 'static,
    F: Future<Output = Result<A, ErrorCode>> + 'static,
{
    let view = shard.view();
    let mut by_owner = ByOwner::new(shard);
    let mut answers = Vec::new();
    for (index, (name, partition, question)) in questions.enumerate() {
        let routed = view.named(name).and_then(|topic| {
            let id = TopicPartition { topic: topic.image.id, partition };
            by_owner.push(topic.owner(partition)?, (index, id, question));
            Ok(())
        });
        answers.push(Err(routed.err().unwrap_or(ErrorCode::UnknownServerError)));
    }
    let calls = by_owner.into_groups(shard.id).into_iter().map(|(owner, questions)| {
        shard.call(owner, move |owner| async move {
            let mut answers = Vec::with_capacity(questions.len());
            for (index, id, question) in questions {
                answers.push((index, async { answer(find(&owner, id)?, question).await }.await));
                millrace_runtime::pause().await;
            }
            answers
        })
    });
    for (index, answer) in join_all(calls).await.into_iter().flatten() {
        answers[index] = answer;
    }
    answers
}
