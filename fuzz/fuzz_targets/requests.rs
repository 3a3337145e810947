//! Any bytes as a frame, and as the body of any API at any version.
//!
//! Nothing may panic or reserve memory from a false length, and what the broker's decoders accept must
//! mean the same to `kafka-protocol`.

#![no_main]

use std::fmt::Debug;

use bytes::{Bytes, BytesMut};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::Request;
use libfuzzer_sys::fuzz_target;
use millrace_wire::frame::{self, RequestHead};
use millrace_wire::{fetch, produce};

macro_rules! checks {
    ($($request:ident)*) => { &[check_produce, check_fetch, $(check::<$request>),*] };
}

const CHECKS: &[fn(Bytes, u8)] = checks! {
    AddOffsetsToTxnRequest AddPartitionsToTxnRequest AddRaftVoterRequest AllocateProducerIdsRequest
    AlterClientQuotasRequest AlterConfigsRequest AlterPartitionReassignmentsRequest AlterPartitionRequest
    AlterReplicaLogDirsRequest AlterShareGroupOffsetsRequest AlterUserScramCredentialsRequest
    ApiVersionsRequest AssignReplicasToDirsRequest BeginQuorumEpochRequest BrokerHeartbeatRequest
    BrokerRegistrationRequest ConsumerGroupDescribeRequest ConsumerGroupHeartbeatRequest
    ControllerRegistrationRequest CreateAclsRequest CreateDelegationTokenRequest CreatePartitionsRequest
    CreateTopicsRequest DeleteAclsRequest DeleteGroupsRequest DeleteRecordsRequest
    DeleteShareGroupOffsetsRequest DeleteShareGroupStateRequest DeleteTopicsRequest DescribeAclsRequest
    DescribeClientQuotasRequest DescribeClusterRequest DescribeConfigsRequest DescribeDelegationTokenRequest
    DescribeGroupsRequest DescribeLogDirsRequest DescribeProducersRequest DescribeQuorumRequest
    DescribeShareGroupOffsetsRequest DescribeTopicPartitionsRequest DescribeTransactionsRequest
    DescribeUserScramCredentialsRequest ElectLeadersRequest EndQuorumEpochRequest EndTxnRequest
    EnvelopeRequest ExpireDelegationTokenRequest FetchSnapshotRequest FindCoordinatorRequest
    GetTelemetrySubscriptionsRequest HeartbeatRequest IncrementalAlterConfigsRequest InitProducerIdRequest
    InitializeShareGroupStateRequest JoinGroupRequest LeaveGroupRequest ListConfigResourcesRequest
    ListGroupsRequest ListOffsetsRequest ListPartitionReassignmentsRequest ListTransactionsRequest
    MetadataRequest OffsetCommitRequest OffsetDeleteRequest OffsetFetchRequest OffsetForLeaderEpochRequest
    PushTelemetryRequest ReadShareGroupStateRequest ReadShareGroupStateSummaryRequest RemoveRaftVoterRequest
    RenewDelegationTokenRequest SaslAuthenticateRequest SaslHandshakeRequest ShareAcknowledgeRequest
    ShareFetchRequest ShareGroupDescribeRequest ShareGroupHeartbeatRequest SyncGroupRequest
    TxnOffsetCommitRequest UnregisterBrokerRequest UpdateFeaturesRequest UpdateRaftVoterRequest VoteRequest
    WriteShareGroupStateRequest WriteTxnMarkersRequest
};

fuzz_target!(|data: &[u8]| {
    let _ = frame::split_head(&mut BytesMut::from(data));
    if let [api, version, body @ ..] = data {
        CHECKS[usize::from(*api) % CHECKS.len()](Bytes::copy_from_slice(body), *version);
    }
});

fn version_of<R: Request>(choice: u8) -> i16 {
    R::VERSIONS.min + i16::from(choice) % (R::VERSIONS.max - R::VERSIONS.min + 1)
}

fn check<R: Request + Debug>(mut body: Bytes, choice: u8) {
    let version = version_of::<R>(choice);
    if let Ok(guarded) = frame::decode_body::<R>(body.clone(), version) {
        // As text, because some requests hold floats, and NaN differs from itself.
        assert_eq!(format!("{guarded:?}"), format!("{:?}", R::decode(&mut body, version).unwrap()));
    }
}

fn check_produce(body: Bytes, choice: u8) {
    let version = version_of::<ProduceRequest>(choice);
    let _ = produce::decode_response(&body, version);
    let ours = produce::decode_request(body[..].into(), version);
    if let (Ok(ours), Ok(theirs)) = (ours, frame::decode_body::<ProduceRequest>(body, version)) {
        assert_eq!((ours.acks, ours.timeout_ms), (theirs.acks, theirs.timeout_ms));
        let ours = ours.topics.iter().flat_map(|topic| &topic.partitions);
        let theirs = theirs.topic_data.iter().flat_map(|topic| &topic.partition_data);
        assert!(
            ours.map(|p| (p.index, p.records.as_deref())).eq(theirs.map(|p| (p.index, p.records.as_deref())))
        );
    }
}

fn check_fetch(body: Bytes, choice: u8) {
    let version = version_of::<FetchRequest>(choice);
    let _ = fetch::decode_response(body.clone(), version);
    if let Ok(ours) = fetch::decode_request(&body, version) {
        let head = RequestHead { api: ApiKey::Fetch, version, correlation_id: 0, client_id: None };
        let mut again = BytesMut::from(&fetch::encode_request(&head, &ours)[4..]);
        assert_eq!(frame::split_head(&mut again), Ok(head));
        assert_eq!(fetch::decode_request(&again, version).as_ref(), Ok(&ours));
        let theirs: FetchRequest = frame::decode_body(again.freeze(), version).unwrap();
        let ours = ours.topics.iter().flat_map(|topic| &topic.partitions);
        let theirs = theirs.topics.iter().flat_map(|topic| &topic.partitions);
        assert!(ours.map(|p| (p.index, p.fetch_offset)).eq(theirs.map(|p| (p.partition, p.fetch_offset))));
    }
}
