//! Writes a transaction's markers to this broker's partitions.

use std::rc::Rc;

use futures_util::future::join_all;
use millrace_state::metadata::CONSUMER_OFFSETS_TOPIC;
use millrace_wire::batch::Marker;
use millrace_wire::{ErrorCode, TopicPartition};

use crate::coordinator;
use crate::handlers::by_owner::ByOwner;
use crate::shard::Shard;

/// Each outcome comes once all in-sync replicas have the marker. They are in the order of `partitions`.
pub async fn write_local(
    shard: &Rc<Shard>,
    marker: Marker,
    transaction_version: i8,
    partitions: Vec<TopicPartition>,
) -> Vec<Result<(), ErrorCode>> {
    let view = shard.view();
    let mut by_owner = ByOwner::new(shard);
    let mut outcomes = Vec::with_capacity(partitions.len());
    for (index, id) in partitions.into_iter().enumerate() {
        let topic = view.topic(id.topic).ok_or(ErrorCode::UnknownTopicOrPartition);
        outcomes.push(topic.and_then(|topic| {
            let holds_offsets = &*topic.image.name == CONSUMER_OFFSETS_TOPIC;
            by_owner.push(topic.owner(id.partition)?, (index, id, holds_offsets));
            Ok(())
        }));
    }
    let calls = by_owner.into_groups(shard.id).into_iter().map(|(owner, places)| {
        shard.call(owner, move |owner| async move {
            let write = async |id, holds_offsets| match holds_offsets {
                true => coordinator::write_marker(&owner, id, marker, transaction_version).await,
                false => owner.partition(id)?.place_marker(marker, transaction_version)?.await.map(drop),
            };
            let writes = places
                .iter()
                .map(async |&(index, id, holds_offsets)| (index, write(id, holds_offsets).await));
            join_all(writes).await
        })
    });
    for (index, outcome) in join_all(calls).await.into_iter().flatten() {
        outcomes[index] = outcome;
    }
    outcomes
}
