//! Sets `throttle_time_ms` in a response that is already encoded, so that no handler has to know of quotas.

use bytes::{Bytes, BytesMut};
use kafka_protocol::messages::ApiKey;

/// The frame's length and the correlation id.
const HEAD_BYTES: usize = 8;
const FIELD_BYTES: usize = size_of::<i32>();

/// The first version whose response has the field.
fn first_version(api: ApiKey) -> Option<i16> {
    use ApiKey::*;
    match api {
        // ApiVersions has the field, but comes before a client is known.
        ApiVersions | SaslHandshake | SaslAuthenticate | WriteTxnMarkers | DescribeQuorum => None,
        Metadata | OffsetCommit | OffsetFetch => Some(3),
        ListOffsets | JoinGroup => Some(2),
        FindCoordinator | Heartbeat | LeaveGroup | SyncGroup | DescribeGroups | ListGroups => Some(1),
        _ => Some(0),
    }
}

pub fn can_be_told(api: ApiKey) -> bool {
    first_version(api).is_some()
}

/// `frame` has no tagged fields in its header, nor at the end of a Produce response. It may be empty.
pub fn with_throttle(frame: Bytes, api: ApiKey, version: i16, throttle_ms: i32) -> Bytes {
    if throttle_ms == 0 || frame.is_empty() || first_version(api).is_none_or(|first| version < first) {
        return frame;
    }
    let tag_bytes = usize::from(api.response_header_version(version) >= 1);
    let at = match api {
        ApiKey::Produce => frame.len() - tag_bytes - FIELD_BYTES,
        ApiKey::OffsetDelete => HEAD_BYTES + tag_bytes + size_of::<i16>(),
        _ => HEAD_BYTES + tag_bytes,
    };
    let mut frame = BytesMut::from(frame);
    frame[at..at + FIELD_BYTES].copy_from_slice(&throttle_ms.to_be_bytes());
    frame.freeze()
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::*;
    use kafka_protocol::protocol::{Encodable, HeaderVersion, Message, Request};

    use super::*;
    use crate::api::{SERVED, served};
    use crate::frame::encode_response;

    fn check<R: Request>(set: fn(R::Response, i32) -> R::Response) -> i16
    where
        R::Response: Default + Encodable + HeaderVersion,
    {
        let api = served(R::KEY).unwrap();
        for version in api.min..=api.max.min(R::Response::VERSIONS.max) {
            let plain = encode_response(7, version, &R::Response::default()).unwrap();
            // A version without the field either drops it or refuses it.
            let told =
                encode_response(7, version, &set(Default::default(), 0x0102_0304)).unwrap_or(plain.clone());
            assert_eq!(with_throttle(plain, api.key, version, 0x0102_0304), told, "{:?} v{version}", api.key);
        }
        R::KEY
    }

    macro_rules! check_all {
        ($($request:ty)*) => {
            [$(check::<$request>(|response, ms| response.with_throttle_time_ms(ms)),)*]
        };
    }

    #[test]
    fn the_time_lands_in_its_field_in_every_served_version() {
        let checked = check_all! {
            ProduceRequest FetchRequest ListOffsetsRequest MetadataRequest OffsetCommitRequest
            OffsetFetchRequest FindCoordinatorRequest JoinGroupRequest HeartbeatRequest LeaveGroupRequest
            SyncGroupRequest DescribeGroupsRequest ListGroupsRequest CreateTopicsRequest DeleteTopicsRequest
            DeleteRecordsRequest InitProducerIdRequest OffsetForLeaderEpochRequest AddPartitionsToTxnRequest
            AddOffsetsToTxnRequest EndTxnRequest TxnOffsetCommitRequest DescribeAclsRequest CreateAclsRequest
            DeleteAclsRequest DescribeConfigsRequest AlterConfigsRequest DescribeLogDirsRequest
            CreatePartitionsRequest DeleteGroupsRequest ElectLeadersRequest IncrementalAlterConfigsRequest
            AlterPartitionReassignmentsRequest ListPartitionReassignmentsRequest OffsetDeleteRequest
            DescribeClientQuotasRequest AlterClientQuotasRequest DescribeUserScramCredentialsRequest
            AlterUserScramCredentialsRequest DescribeClusterRequest DescribeProducersRequest
            UnregisterBrokerRequest DescribeTransactionsRequest ListTransactionsRequest
            ConsumerGroupHeartbeatRequest ConsumerGroupDescribeRequest DescribeTopicPartitionsRequest
            RemoveRaftVoterRequest
        };
        let told = SERVED.iter().filter(|api| can_be_told(api.key)).map(|api| api.key as i16);
        assert_eq!(Vec::from_iter(told), checked);
    }
}
