use std::fmt::Debug;

use bytes::BufMut;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, HeaderVersion, Message, Request};

use super::*;
use crate::api::SERVED;
use crate::frame::{self, HeadError, RequestHead, decode_body, split_head};
use crate::{MAX_REQUEST_FIELDS, varint};

fn header(api: i16, version: i16) -> RequestHeader {
    RequestHeader::default()
        .with_request_api_key(api)
        .with_request_api_version(version)
        .with_correlation_id(7)
}

#[test]
fn every_served_version_has_its_head_split_off() {
    for api in SERVED {
        assert_eq!(SERVED.iter().filter(|other| other.key == api.key).count(), 1);
        for (version, id) in (api.min..=api.max).flat_map(|v| [(v, None), (v, Some("")), (v, Some("naïve"))])
        {
            let header = header(api.key as i16, version)
                .with_client_id(id.map(StrBytes::from_static_str))
                .with_unknown_tagged_field(5, Bytes::from_static(b"tagged"));
            let whole = encoded(&header, api.key.request_header_version(version));
            let mut frame = BytesMut::from(&[&whole[..], b"body"].concat()[..]);
            let expected =
                RequestHead { api: api.key, version, correlation_id: 7, client_id: id.map(Bytes::from) };
            assert_eq!(split_head(&mut frame), Ok(expected));
            assert_eq!(frame, "body");
            for size in 0..whole.len() {
                assert!(matches!(split_head(&mut whole[..size].into()), Err(HeadError::Malformed(_))));
            }
        }
    }
}

#[test]
fn what_is_not_served_is_told_apart() {
    assert_eq!(split_head(&mut encoded(&header(-3, 0), 1)), Err(HeadError::UnknownApi(-3)));
    for (api, version) in [(ApiKey::Produce, 2), (ApiKey::ApiVersions, 99), (ApiKey::Fetch, -1)] {
        let refused = split_head(&mut encoded(&header(api as i16, version), 1));
        assert_eq!(refused, Err(HeadError::UnservedVersion { api, version, correlation_id: 7 }));
    }
}

fn round_trip<R: Request + PartialEq + Debug>(request: &R, response: &R::Response, version: i16) {
    let api = ApiKey::try_from(R::KEY).unwrap();
    let mut sent = without_length(frame::encode_request(7, None, version, request).unwrap());
    let found = RequestHeader::decode(&mut sent, R::header_version(version)).unwrap();
    assert_eq!(found, header(R::KEY, version).with_client_id(None));
    assert!(decode_body::<R>(sent.clone(), version).unwrap() == R::decode(&mut sent, version).unwrap());

    let mut answer = without_length(frame::encode_response(7, version, response).unwrap());
    let mut oracle = answer.clone();
    ResponseHeader::decode(&mut oracle, R::Response::header_version(version)).unwrap();
    assert_eq!(frame::split_response_head(&mut answer, api, version), Ok(7));
    assert_eq!((&answer, &oracle), (&encoded(response, version).freeze(), &answer));
    assert_eq!(encoded(&frame::decode_response::<R>(answer, version).unwrap(), version), oracle);
}

fn join_request(metadata_bytes: usize) -> JoinGroupRequest {
    let protocol = JoinGroupRequestProtocol::default().with_metadata(vec![0xff; metadata_bytes].into());
    JoinGroupRequest::default()
        .with_group_id(GroupId("g".repeat(20_000).into()))
        .with_session_timeout_ms(i32::MAX)
        .with_protocols(vec![protocol.clone(), protocol])
        .with_unknown_tagged_field(10_000, vec![0xff; metadata_bytes].into())
}

#[test]
fn large_values_and_long_fields_pass_the_guard_unchanged() {
    for version in 0..=JoinGroupRequest::VERSIONS.max {
        for metadata_bytes in [0, 127, 16_383, 16_384, MAX_REQUEST_FIELDS - 8, 3 * MAX_REQUEST_FIELDS] {
            round_trip(&join_request(metadata_bytes), &JoinGroupResponse::default(), version);
        }
    }
    for version in 0..=4 {
        round_trip(&ApiVersionsRequest::default(), &ApiVersionsResponse::default(), version);
    }
}

fn commit_request(partitions: usize) -> OffsetCommitRequest {
    let partition = OffsetCommitRequestPartition::default().with_partition_index(1 << 30);
    let topic = OffsetCommitRequestTopic::default().with_partitions(vec![partition; partitions]);
    OffsetCommitRequest::default().with_topics(vec![topic])
}

#[test]
fn the_field_limit_admits_a_commit_of_100_000_partitions() {
    let request = commit_request(100_000);
    assert!(decode_body(encoded(&request, 9).freeze(), 9) == Ok(request));
    for version in [7, 9] {
        let refused =
            decode_body::<OffsetCommitRequest>(encoded(&commit_request(160_000), version).freeze(), version);
        assert_eq!(refused.unwrap_err().to_string(), "the message has over 600000 fields");
    }
}

/// Unguarded, the largest of these lengths would reserve hundreds of gigabytes, and abort.
#[test]
fn false_array_lengths_are_refused() {
    for length in [2, 20_000, 1 << 24, i32::MAX] {
        let mut classic = BytesMut::new();
        classic.put_i32(length);
        assert!(decode_body::<CreateTopicsRequest>(classic.clone().freeze(), 4).is_err());
        assert!(frame::decode_embedded::<ConsumerProtocolSubscription>(classic.freeze(), 0).is_err());
        // What follows would complete the request, had the array been empty.
        let mut flexible = BytesMut::new();
        varint::put_unsigned(&mut flexible, length as u64);
        flexible.put_bytes(0, 6);
        assert!(decode_body::<CreateTopicsRequest>(flexible.freeze(), 7).is_err());
    }
    let overlong = Bytes::from_static(&[0xff; 32]);
    assert!(decode_body::<CreateTopicsRequest>(overlong, 7).is_err());
}

/// Whatever the guard accepts is what the unguarded decoder reads.
fn agrees<R: Request + PartialEq + Debug>(request: &R, version: i16, damage: &Damage) {
    let mut body = encoded(request, version);
    apply(damage, &mut body);
    let mut body = body.freeze();
    if let Ok(guarded) = decode_body::<R>(body.clone(), version) {
        assert_eq!(guarded, R::decode(&mut body, version).unwrap());
    }
}

proptest! {
    #![proptest_config(config(512))]

    #[test]
    fn the_guard_changes_nothing_that_it_accepts(damage in any_damage(), version in 2_i16..=7) {
        agrees(&commit_request(3), version + 2, &damage);
        agrees(&join_request(5).with_group_id(GroupId::default()), version, &damage);
        let topic = create_topics_request::CreatableTopic::default()
            .with_assignments(vec![Default::default()])
            .with_configs(vec![Default::default()]);
        agrees(&CreateTopicsRequest::default().with_topics(vec![topic]), version, &damage);
    }

    #[test]
    fn signed_varints_round_trip(bits: i64, shift in 0..64) {
        let value = bits >> shift;
        let mut bytes = Vec::new();
        varint::put_signed(&mut bytes, value);
        prop_assert_eq!(bytes.len(), varint::signed_size(value));
        prop_assert_eq!(varint::get_i64(&mut &bytes[..]), Some(value));
        prop_assert_eq!(varint::get_i32(&mut &bytes[..]), i32::try_from(value).ok());
        prop_assert_eq!(varint::get_i64(&mut &bytes[..bytes.len() - 1]), None);
    }
}
