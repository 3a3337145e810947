//! Asking another leader, by a ListOffsets for the ends of its partitions.
//!
//! Kafka has no request for the time at an offset, so a tagged field on each partition carries that. In the
//! request it holds offsets, and in the response pairs of an offset and a timestamp, all of 64 bits. A broker
//! that does not know the field ignores it, and the lag is then known in records alone.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use foldhash::HashMap;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::{ApiKey, ListOffsetsRequest, ListOffsetsResponse};
use millrace_runtime::{pause, timeout};
use millrace_state::metadata::{Image, NodeId};
use millrace_wire::{TopicPartition, frame};

use super::{Answer, Answers, MAX_TIMED_OFFSETS, Questions, local};
use crate::handlers::admin::topic_name;
use crate::replication::Peer;
use crate::shard::Shard;

/// Far above the tags that Kafka gives out.
const TIMES_TAG: i32 = 10_000;
const NO_RECORD: i64 = i64::MIN;
/// The first with tagged fields.
const VERSION: i16 = 6;
const LATEST: i64 = -1;
const CLIENT_ID: Bytes = Bytes::from_static(b"millrace-lag");
const PATIENCE: Duration = Duration::from_secs(3);
const MAX_RESPONSE_BYTES: usize = 64 << 20;

thread_local! {
    /// Kept between rounds, since a login costs more than a round does.
    static IDLE_PEERS: RefCell<HashMap<NodeId, Peer>> = RefCell::default();
}

pub async fn ask(shard: &Rc<Shard>, leader: NodeId, questions: Questions) -> Answers {
    let image = shard.image();
    let request = request(&image, shard.node.id, questions).await;
    let kept = IDLE_PEERS.with_borrow_mut(|peers| {
        peers.retain(|&broker, _| image.is_live(broker));
        peers.remove(&leader)
    });
    let asking = async {
        // The other end may have closed it since.
        if let Some(peer) = kept
            && let Ok(response) = exchange(peer, leader, &request).await
        {
            return Ok(response);
        }
        exchange(Peer::connect(shard, leader, PATIENCE).await?, leader, &request).await
    };
    match timeout(PATIENCE, asking).await.unwrap_or_else(|| Err(io::ErrorKind::TimedOut.into())) {
        Ok(response) => answers(&image, &response),
        Err(error) => {
            tracing::debug!("cannot ask broker {leader} for the lag of groups: {error}");
            Answers::new()
        }
    }
}

async fn request(image: &Image, asker: NodeId, questions: Questions) -> ListOffsetsRequest {
    let mut by_topic = BTreeMap::<_, Vec<_>>::new();
    for (TopicPartition { topic, partition }, offsets) in questions {
        let asked = ListOffsetsPartition::default().with_partition_index(partition).with_timestamp(LATEST);
        by_topic.entry(topic).or_default().push(asked.with_unknown_tagged_field(TIMES_TAG, pack(offsets)));
        pause().await;
    }
    let topics = by_topic.into_iter().filter_map(|(id, partitions)| {
        let name = topic_name(&image.topics.get(&id)?.name);
        Some(ListOffsetsTopic::default().with_name(name).with_partitions(partitions))
    });
    ListOffsetsRequest::default().with_replica_id(asker.into()).with_topics(topics.collect())
}

async fn exchange(
    mut peer: Peer,
    leader: NodeId,
    request: &ListOffsetsRequest,
) -> io::Result<ListOffsetsResponse> {
    let request = frame::encode_request(0, Some(CLIENT_ID), VERSION, request).map_err(io::Error::other)?;
    let mut body = peer.exchange(&request, MAX_RESPONSE_BYTES).await?;
    frame::split_response_head(&mut body, ApiKey::ListOffsets, VERSION).map_err(io::Error::other)?;
    let response = frame::decode_response::<ListOffsetsRequest>(body, VERSION).map_err(io::Error::other)?;
    IDLE_PEERS.with_borrow_mut(|peers| peers.insert(leader, peer));
    Ok(response)
}

fn answers(image: &Image, response: &ListOffsetsResponse) -> Answers {
    let mut answers = Answers::new();
    for listed in &response.topics {
        let Some(&topic) = image.topic_ids.get(listed.name.as_str()) else { continue };
        for it in listed.partitions.iter().filter(|it| it.error_code == 0) {
            let numbers: Vec<_> =
                it.unknown_tagged_fields.get(&TIMES_TAG).into_iter().flat_map(unpack).collect();
            let pairs = numbers.as_chunks().0.iter();
            let times = pairs.map(|&[offset, time]| (offset, (time != NO_RECORD).then_some(time))).collect();
            let id = TopicPartition { topic, partition: it.partition_index };
            answers.push((id, Answer { end_offset: it.offset, times }));
        }
    }
    answers
}

/// The leader's side. Only partitions that the response does not refuse get times.
pub async fn add_times(shard: &Rc<Shard>, request: &ListOffsetsRequest, response: &mut ListOffsetsResponse) {
    let image = shard.image();
    let id = |name: &str, partition| Some(TopicPartition { topic: *image.topic_ids.get(name)?, partition });
    let mut asked = HashMap::default();
    for topic in &request.topics {
        asked.extend(topic.partitions.iter().filter_map(|it| {
            it.unknown_tagged_fields
                .get(&TIMES_TAG)
                .and_then(|offsets| Some((id(&topic.name, it.partition_index)?, offsets)))
        }));
    }
    if asked.is_empty() {
        return;
    }
    let (mut questions, mut places, mut room) = (Questions::new(), HashMap::default(), MAX_TIMED_OFFSETS);
    for topic in &mut response.topics {
        for it in topic.partitions.iter_mut().filter(|it| it.error_code == 0) {
            let Some((id, offsets)) =
                id(&topic.name, it.partition_index).and_then(|id| asked.remove_entry(&id))
            else {
                continue;
            };
            questions.insert(id, unpack(offsets).take(room).collect());
            room = room.saturating_sub(offsets.len() / size_of::<i64>());
            places.insert(id, it);
            pause().await;
        }
    }
    for (id, Answer { times, .. }) in local::ask(shard, questions).await {
        let pairs = times.into_iter().flat_map(|(offset, time)| [offset, time.unwrap_or(NO_RECORD)]);
        if let Some(place) = places.get_mut(&id) {
            place.unknown_tagged_fields.insert(TIMES_TAG, pack(pairs));
        }
    }
}

fn pack(numbers: impl IntoIterator<Item = i64>) -> Bytes {
    numbers.into_iter().flat_map(i64::to_be_bytes).collect()
}

fn unpack(bytes: &Bytes) -> impl Iterator<Item = i64> {
    bytes.as_chunks().0.iter().map(|&number| i64::from_be_bytes(number))
}
