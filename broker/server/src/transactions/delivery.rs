//! Takes a marker to the leaders of its partitions: all at once, and those on this broker without the network.

use std::collections::BTreeMap;
use std::rc::Rc;

use bytes::Bytes;
use futures_lite::FutureExt;
use futures_util::future::join_all;
use kafka_protocol::messages::{ApiKey, WriteTxnMarkersRequest};
use millrace_state::metadata::{Image, NO_LEADER, NodeId};
use millrace_state::transaction::{Delivery, NamedPartition};
use millrace_wire::batch::Marker;
use millrace_wire::frame::{self, RequestHead};
use millrace_wire::markers::{self, Entry};
use millrace_wire::{ErrorCode, TopicPartition, WireError};

use super::lane::{Errand, by_topic};
use super::{Results, image_where};
use crate::markers::write_local;
use crate::shard::Shard;

/// A marker, and those of its partitions that one broker leads.
pub struct Markers {
    marker: Marker,
    transaction_version: i8,
    partitions: Vec<NamedPartition>,
}

fn leader_of(image: &Image, id: TopicPartition) -> NodeId {
    image.partition(id).map_or(NO_LEADER, |partition| partition.leader)
}

/// One try, which the coordinator repeats for the partitions that fail.
pub async fn deliver(shard: &Rc<Shard>, delivery: &Delivery) -> Results {
    let mut by_leader = BTreeMap::<NodeId, (Vec<usize>, Vec<TopicPartition>)>::new();
    let image = shard.image();
    for (place, (topic, partition)) in delivery.partitions.iter().enumerate() {
        let id =
            image.topic_named(topic).map(|topic| TopicPartition { topic: topic.id, partition: *partition });
        if let Some(id) = id.filter(|&id| leader_of(&image, id) != NO_LEADER) {
            let (places, ids) = by_leader.entry(leader_of(&image, id)).or_default();
            places.push(place);
            ids.push(id);
        }
    }
    drop(image);
    let shares = by_leader.into_iter().map(|(leader, (places, ids))| async move {
        let Delivery { marker, transaction_version, .. } = *delivery;
        if leader == shard.node.id {
            return (places, write_local(shard, marker, transaction_version, ids).await);
        }
        let partitions = places.iter().map(|&place| delivery.partitions[place].clone()).collect();
        let sent = shard.transactions.markers.send(
            shard,
            leader,
            Markers { marker, transaction_version, partitions },
        );
        // A broker that hangs loses its partitions long before a request to it times out.
        let deposed = async {
            image_where(shard, |image| ids.iter().all(|&id| leader_of(image, id) != leader)).await;
            vec![Err(ErrorCode::NotLeaderOrFollower); ids.len()]
        };
        (places, sent.or(deposed).await)
    });
    let mut results = vec![Err(ErrorCode::LeaderNotAvailable); delivery.partitions.len()];
    for (places, share) in join_all(shares).await {
        places.into_iter().zip(share).for_each(|(place, result)| results[place] = result);
    }
    report_trouble(shard, delivery, &results);
    results
}

/// Leaders come and go, and that is logged elsewhere. Anything else may hold up readers for long.
fn report_trouble(shard: &Shard, delivery: &Delivery, results: &Results) {
    use ErrorCode::{
        CoordinatorLoadInProgress, InvalidProducerEpoch, LeaderNotAvailable, NetworkException,
        NotCoordinator, NotLeaderOrFollower,
    };
    let trouble =
        delivery.partitions.iter().zip(results).find_map(|(partition, result)| match result.err()? {
            CoordinatorLoadInProgress | InvalidProducerEpoch | LeaderNotAvailable | NetworkException => None,
            NotCoordinator | NotLeaderOrFollower => None,
            code => Some((partition, code)),
        });
    if let Some(((topic, index), code)) = trouble {
        let id = format!("{:?}", delivery.transactional_id);
        shard
            .complaints
            .warn(format_args!("cannot yet end the transaction of {id:.200} in {topic}-{index}: {code}"));
    }
}

impl Errand for Markers {
    const API: ApiKey = ApiKey::WriteTxnMarkers;
    const VERSION: i16 = 2;

    fn partitions(&self) -> &[NamedPartition] {
        &self.partitions
    }

    fn head_bytes(&self) -> usize {
        20
    }

    fn encode(head: RequestHead, errands: &[Self]) -> Result<Bytes, WireError> {
        let entries = errands.iter().map(|errand| Entry {
            marker: errand.marker,
            transaction_version: errand.transaction_version,
            topics: by_topic(&errand.partitions).map(|(name, indexes)| (name.into(), indexes)).collect(),
        });
        Ok(markers::encode_request(&head, &entries.collect::<Vec<_>>()))
    }

    fn decode(body: Bytes) -> Result<Vec<i16>, WireError> {
        // `kafka-protocol` knows only version 1, whose response has the same layout.
        let response = frame::decode_response::<WriteTxnMarkersRequest>(body, 1)?;
        let topics = response.markers.iter().flat_map(|marker| &marker.topics);
        Ok(topics.flat_map(|topic| &topic.partitions).map(|partition| partition.error_code).collect())
    }
}
