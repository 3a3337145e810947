use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::produce_response::{
    BatchIndexAndErrorMessage, PartitionProduceResponse, TopicProduceResponse,
};
use kafka_protocol::messages::{ApiKey, ProduceRequest, ProduceResponse};
use prop::collection::vec;

use super::*;
use crate::frame::{self, RequestHead};
use crate::produce::*;

fn any_request(version: i16) -> impl Strategy<Value = Request> {
    let partition = (any::<i32>(), prop::option::weighted(0.9, any_bytes(200)))
        .prop_map(|(index, records)| Partition { index, records: records.map(|bytes| bytes[..].into()) });
    let topic = (any_topic(version), vec(partition, 0..4))
        .prop_map(|(topic, partitions)| Topic { topic, partitions });
    (prop::option::of("\\PC{0,9}"), any::<(i16, i32)>(), vec(topic, 0..3)).prop_map(
        |(transactional_id, (acks, timeout_ms), topics)| Request {
            transactional_id,
            acks,
            timeout_ms,
            topics,
        },
    )
}

fn oracle_request(request: &Request) -> ProduceRequest {
    let partition = |p: &Partition| {
        PartitionProduceData::default()
            .with_index(p.index)
            .with_records(p.records.clone().map(BytesMut::freeze))
    };
    let topic = |t: &Topic| {
        TopicProduceData::default()
            .with_name(name_of(&t.topic))
            .with_topic_id(id_of(&t.topic))
            .with_partition_data(t.partitions.iter().map(partition).collect())
    };
    ProduceRequest::default()
        .with_transactional_id(request.transactional_id.clone().map(|id| StrBytes::from(id).into()))
        .with_acks(request.acks)
        .with_timeout_ms(request.timeout_ms)
        .with_topic_data(request.topics.iter().map(topic).collect())
}

fn any_response(version: i16) -> impl Strategy<Value = Vec<TopicResponse>> {
    let errors = (vec((any::<i32>(), "\\PC{0,9}"), 0..3), prop::option::of("\\PC{0,70}"));
    let partition = (any::<(i32, i64, i64, i64)>(), any_error(), errors).prop_map(
        move |((index, base_offset, log_append_time_ms, start), error, (records, message))| {
            PartitionResponse {
                index,
                error,
                base_offset,
                log_append_time_ms,
                log_start_offset: if version >= 5 { start } else { -1 },
                record_errors: if version >= 8 { records } else { Vec::new() },
                error_message: message.filter(|_| version >= 8),
            }
        },
    );
    let topic = (any_topic(version), vec(partition, 0..4));
    vec(topic.prop_map(|(topic, partitions)| TopicResponse { topic, partitions }), 0..3)
}

fn oracle_response(topics: &[TopicResponse]) -> ProduceResponse {
    let record_error = |(position, message): &(i32, String)| {
        BatchIndexAndErrorMessage::default()
            .with_batch_index(*position)
            .with_batch_index_error_message(Some(message.clone().into()))
    };
    let partition = |p: &PartitionResponse| {
        PartitionProduceResponse::default()
            .with_index(p.index)
            .with_error_code(p.error.map_or(0, |error| error.code()))
            .with_base_offset(p.base_offset)
            .with_log_append_time_ms(p.log_append_time_ms)
            .with_log_start_offset(p.log_start_offset)
            .with_record_errors(p.record_errors.iter().map(record_error).collect())
            .with_error_message(p.error_message.clone().map(Into::into))
    };
    let topic = |t: &TopicResponse| {
        TopicProduceResponse::default()
            .with_name(name_of(&t.topic))
            .with_topic_id(id_of(&t.topic))
            .with_partition_responses(t.partitions.iter().map(partition).collect())
    };
    ProduceResponse::default().with_responses(topics.iter().map(topic).collect())
}

#[test]
fn requests_match_the_oracle_at_every_version() {
    for version in 3..=13 {
        proptest!(config(24), |(mut request in any_request(version), damage in any_damage())| {
            let mut body = encoded(&oracle_request(&request).with_unknown_tagged_field(9, "x".into()), version);
            for size in 0..body.len() {
                prop_assert!(decode_request(body[..size].into(), version).is_err());
            }
            body.extend_from_slice(b"trailing bytes");
            prop_assert_eq!(&decode_request(body.clone(), version).unwrap(), &request);
            apply(&damage, &mut body);
            if let Ok(damaged) = decode_request(body.clone(), version) {
                prop_assert!(encoded(&oracle_request(&damaged), version).len() <= body.len());
            }

            request.topics.iter_mut().for_each(|topic| topic.partitions.retain(|p| p.records.is_some()));
            let batch = |p: &Partition| (p.index, p.records.clone().unwrap().freeze());
            let topics: Vec<_> = (request.topics.iter())
                .map(|t| OutgoingTopic { topic: t.topic.clone(), batches: t.partitions.iter().map(batch).collect() })
                .collect();
            let Request { acks, timeout_ms, .. } = request;
            let outgoing = Outgoing { transactional_id: request.transactional_id.as_deref(), acks, timeout_ms, topics: &topics };
            let head = RequestHead { api: ApiKey::Produce, version, correlation_id: 7, client_id: Some("c".into()) };
            let expected = frame::encode_request(7, head.client_id.clone(), version, &oracle_request(&request));
            prop_assert_eq!(encode_request(&head, &outgoing).concat(), expected.unwrap());
        });
    }
}

#[test]
fn responses_match_the_oracle_at_every_version() {
    for version in 3..=13 {
        proptest!(config(24), |(topics in any_response(version))| {
            let oracle = oracle_response(&topics);
            prop_assert_eq!(encode_response(7, version, &topics), frame::encode_response(7, version, &oracle).unwrap());
            let body = encoded(&oracle.with_throttle_time_ms(5).with_unknown_tagged_field(9, "x".into()), version);
            prop_assert!(decode_response(&body[..body.len() - 1], version).is_err());
            prop_assert_eq!(decode_response(&body, version), Ok(Response { topics, throttle_time_ms: 5 }));
        });
    }
}

#[test]
fn batches_are_not_copied() {
    let batch = Bytes::from(vec![1; 100]);
    let topics = [OutgoingTopic { topic: TopicRef::Name("t".into()), batches: vec![(0, batch.clone())] }];
    let head = RequestHead { api: ApiKey::Produce, version: 9, correlation_id: 7, client_id: None };
    let parts =
        encode_request(&head, &Outgoing { transactional_id: None, acks: 1, timeout_ms: 1, topics: &topics });
    assert_eq!(parts[1].as_ptr(), batch.as_ptr());

    let mut frame = BytesMut::from(&parts.concat()[4..]);
    let in_frame = frame[parts[0].len() - 4..].as_ptr();
    frame::split_head(&mut frame).unwrap();
    let request = decode_request(frame, 9).unwrap();
    assert_eq!(request.topics[0].partitions[0].records.as_ref().unwrap().as_ptr(), in_frame);
}

#[test]
fn a_request_names_a_bounded_number_of_partitions() {
    let decode = |partitions| {
        let topic = TopicProduceData::default().with_partition_data(vec![Default::default(); partitions]);
        decode_request(encoded(&ProduceRequest::default().with_topic_data(vec![topic]), 9), 9)
    };
    assert!(decode(crate::MAX_REQUEST_ENTRIES - 1).is_ok());
    assert!(decode(crate::MAX_REQUEST_ENTRIES).unwrap_err().to_string().contains("topics and partitions"));
}

#[test]
fn an_overlong_error_message_is_cut_between_characters() {
    let failed = PartitionResponse::failed(0, ErrorCode::InvalidRecord);
    let partitions = vec![PartitionResponse { error_message: Some("é".repeat(20_000)), ..failed }];
    let frame = encode_response(7, 8, &[TopicResponse { topic: TopicRef::Name("t".into()), partitions }]);
    let response = decode_response(&frame[8..], 8).unwrap();
    assert_eq!(response.topics[0].partitions[0].error_message, Some("é".repeat(16_383)));
}
