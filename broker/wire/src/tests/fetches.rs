use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic, ForgottenTopic, ReplicaState};
use kafka_protocol::messages::fetch_response::{
    AbortedTransaction, EpochEndOffset, FetchableTopicResponse, PartitionData,
};
use kafka_protocol::messages::{ApiKey, FetchRequest, FetchResponse};
use prop::collection::vec;

use super::*;
use crate::fetch::*;
use crate::frame::{self, RequestHead};

fn any_request(version: i16) -> impl Strategy<Value = Request> {
    let partition = any::<(i32, i32, i64, i32, i64, i32)>().prop_map(
        move |(index, current, fetch_offset, last, start, max_bytes)| Partition {
            index,
            current_leader_epoch: if version >= 9 { current } else { -1 },
            fetch_offset,
            last_fetched_epoch: if version >= 12 { last } else { -1 },
            log_start_offset: if version >= 5 { start } else { -1 },
            max_bytes,
        },
    );
    let topic = (any_topic(version), vec(partition, 0..4))
        .prop_map(|(topic, partitions)| Topic { topic, partitions });
    let forgotten = vec((any_topic(version), vec(any::<i32>(), 0..3)), 0..3);
    (
        (-1..2, any::<i64>(), "[a-z]{0,3}"),
        any::<(i32, i32, i32, bool, i32, i32)>(),
        vec(topic, 0..3),
        forgotten,
    )
        .prop_map(
            move |(
                (replica_id, replica_epoch, rack),
                (max_wait_ms, min_bytes, max_bytes, read_committed, id, epoch),
                topics,
                forgotten,
            )| {
                let (session_id, session_epoch, forgotten) =
                    if version >= 7 { (id, epoch, forgotten) } else { (0, -1, Vec::new()) };
                Request {
                    replica_id,
                    replica_epoch: if version >= 15 && replica_id != -1 { replica_epoch } else { -1 },
                    rack: if version >= 11 { rack } else { String::new() },
                    max_wait_ms,
                    min_bytes,
                    max_bytes,
                    read_committed,
                    session_id,
                    session_epoch,
                    topics,
                    forgotten,
                }
            },
        )
}

fn oracle_request(request: &Request, version: i16) -> FetchRequest {
    let partition = |p: &Partition| {
        FetchPartition::default()
            .with_partition(p.index)
            .with_current_leader_epoch(p.current_leader_epoch)
            .with_fetch_offset(p.fetch_offset)
            .with_last_fetched_epoch(p.last_fetched_epoch)
            .with_log_start_offset(p.log_start_offset)
            .with_partition_max_bytes(p.max_bytes)
    };
    let topic = |t: &Topic| {
        FetchTopic::default()
            .with_topic(name_of(&t.topic))
            .with_topic_id(id_of(&t.topic))
            .with_partitions(t.partitions.iter().map(partition).collect())
    };
    let forgotten = |(topic, indexes): &(TopicRef, Vec<i32>)| {
        ForgottenTopic::default()
            .with_topic(name_of(topic))
            .with_topic_id(id_of(topic))
            .with_partitions(indexes.clone())
    };
    let oracle = FetchRequest::default()
        .with_rack_id(request.rack.clone().into())
        .with_max_wait_ms(request.max_wait_ms)
        .with_min_bytes(request.min_bytes)
        .with_max_bytes(request.max_bytes)
        .with_isolation_level(request.read_committed.into())
        .with_session_id(request.session_id)
        .with_session_epoch(request.session_epoch)
        .with_topics(request.topics.iter().map(topic).collect())
        .with_forgotten_topics_data(request.forgotten.iter().map(forgotten).collect());
    if version >= 15 {
        oracle.with_replica_state(
            ReplicaState::default()
                .with_replica_id(request.replica_id.into())
                .with_replica_epoch(request.replica_epoch),
        )
    } else {
        oracle.with_replica_id(request.replica_id.into())
    }
}

fn any_response(version: i16) -> impl Strategy<Value = Response> {
    let aborted = prop::option::of(vec(any::<(i64, i64)>(), 0..3));
    let numbers = any::<(i32, i64, i64, i64, Option<(i32, i64)>)>();
    let partition = (numbers, any_error(), aborted, prop_oneof![any_bytes(1), any_bytes(200)]).prop_map(
        move |((index, high_watermark, last_stable_offset, start, diverging), error, aborted, records)| {
            let partition = PartitionResponse {
                index,
                error,
                high_watermark,
                last_stable_offset,
                log_start_offset: if version >= 5 { start } else { -1 },
                aborted,
                diverging_epoch: diverging.filter(|_| version >= 12),
                preferred_replica: Some(index).filter(|&broker| broker >= 0 && version >= 11),
                records_bytes: records.len() as u32,
            };
            (partition, Bytes::from(records))
        },
    );
    let topic = (any_topic(version), vec(partition, 0..4))
        .prop_map(|(topic, partitions)| FetchedTopic { topic, partitions });
    (any_error(), any::<i32>(), vec(topic, 0..3)).prop_map(move |(error, session_id, topics)| {
        let (error, session_id) = if version >= 7 { (error, session_id) } else { (None, 0) };
        Response { throttle_time_ms: 0, error, session_id, topics }
    })
}

fn oracle_response(response: &Response) -> FetchResponse {
    let aborted = |&(producer, offset): &(i64, i64)| {
        AbortedTransaction::default().with_producer_id(producer.into()).with_first_offset(offset)
    };
    let partition = |(p, records): &(PartitionResponse, Bytes)| {
        let (epoch, end_offset) = p.diverging_epoch.unwrap_or((-1, -1));
        PartitionData::default()
            .with_partition_index(p.index)
            .with_error_code(p.error.map_or(0, |error| error.code()))
            .with_high_watermark(p.high_watermark)
            .with_last_stable_offset(p.last_stable_offset)
            .with_log_start_offset(p.log_start_offset)
            .with_aborted_transactions(p.aborted.as_ref().map(|all| all.iter().map(aborted).collect()))
            .with_diverging_epoch(EpochEndOffset::default().with_epoch(epoch).with_end_offset(end_offset))
            .with_preferred_read_replica(p.preferred_replica.unwrap_or(-1).into())
            .with_records(Some(records.clone()))
    };
    let topic = |t: &FetchedTopic| {
        FetchableTopicResponse::default()
            .with_topic(name_of(&t.topic))
            .with_topic_id(id_of(&t.topic))
            .with_partitions(t.partitions.iter().map(partition).collect())
    };
    FetchResponse::default()
        .with_error_code(response.error.map_or(0, |error| error.code()))
        .with_session_id(response.session_id)
        .with_responses(response.topics.iter().map(topic).collect())
}

/// Fills the gaps, as the broker does while it sends.
fn spliced(response: &Response, version: i16) -> Vec<u8> {
    let without_records = |t: &FetchedTopic| TopicResponse {
        topic: t.topic.clone(),
        partitions: t.partitions.iter().map(|(partition, _)| partition.clone()).collect(),
    };
    let topics: Vec<_> = response.topics.iter().map(without_records).collect();
    let framing = encode_response(7, version, response.error, response.session_id, &topics);
    let records = response.topics.iter().flat_map(|t| &t.partitions).map(|(_, records)| records);
    let mut frame = framing.bytes.to_vec();
    for (&gap, records) in framing.gaps.iter().rev().zip(records.filter(|records| !records.is_empty()).rev())
    {
        frame.splice(gap..gap, records.iter().copied());
    }
    frame
}

#[test]
fn requests_match_the_oracle_at_every_version() {
    for version in 4..=18 {
        proptest!(config(24), |(request in any_request(version), damage in any_damage())| {
            let oracle = oracle_request(&request, version);
            let head = RequestHead { api: ApiKey::Fetch, version, correlation_id: 7, client_id: None };
            prop_assert_eq!(encode_request(&head, &request), frame::encode_request(7, None, version, &oracle).unwrap());

            let mut body = encoded(&oracle.with_cluster_id(Some("id".into())), version);
            for size in 0..body.len() {
                prop_assert!(decode_request(&body[..size], version).is_err());
            }
            body.extend_from_slice(b"trailing bytes");
            prop_assert_eq!(decode_request(&body, version), Ok(request));
            apply(&damage, &mut body);
            if let Ok(damaged) = decode_request(&body, version) {
                // A rack that is not UTF-8 grows when it is read as text.
                let damaged = Request { rack: String::new(), ..damaged };
                prop_assert!(encoded(&oracle_request(&damaged, version), version).len() <= body.len());
            }
        });
    }
}

#[test]
fn responses_match_the_oracle_at_every_version() {
    for version in 4..=18 {
        proptest!(config(24), |(response in any_response(version))| {
            let oracle = oracle_response(&response);
            prop_assert_eq!(spliced(&response, version), frame::encode_response(7, version, &oracle).unwrap());
            let body = encoded(&oracle.with_unknown_tagged_field(9, "x".into()), version).freeze();
            prop_assert!(decode_response(body.slice(..body.len() - 1), version).is_err());
            prop_assert_eq!(decode_response(body, version), Ok(response));
        });
    }
}
