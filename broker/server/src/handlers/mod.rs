//! One file per API. Produce and Fetch have their own codecs, and the connection calls them directly.

mod access;
mod add_offsets_to_txn;
mod add_partitions_to_txn;
pub mod admin;
mod alter_partition_reassignments;
pub mod api_versions;
pub mod by_owner;
mod configs;
mod consumer_group_describe;
mod consumer_group_heartbeat;
mod create_partitions;
mod create_topics;
mod delete_groups;
mod delete_records;
mod delete_topics;
mod describe_cluster;
mod describe_groups;
mod describe_log_dirs;
mod describe_producers;
mod describe_quorum;
mod describe_topic_partitions;
mod describe_transactions;
mod elect_leaders;
mod end_txn;
pub mod fetch;
mod find_coordinator;
mod heartbeat;
mod init_producer_id;
mod join_group;
mod leave_group;
mod list_groups;
mod list_offsets;
mod list_partition_reassignments;
mod list_transactions;
mod metadata;
mod mutations;
mod offset_commit;
mod offset_delete;
mod offset_fetch;
mod offset_for_leader_epoch;
pub mod produce;
mod remove_raft_voter;
mod sasl;
mod sync_group;
mod txn_offset_commit;
mod unregister_broker;
pub mod verification;
mod write_txn_markers;

use std::rc::Rc;

use bytes::Bytes;
use kafka_protocol::messages::ApiKey;
use kafka_protocol::protocol::Request;
use millrace_wire::frame::{decode_body, encode_response};

use crate::caller::Caller;
use crate::connection::Closing;
use crate::shard::Shard;

/// Who asks, and where.
pub struct Call {
    pub shard: Rc<Shard>,
    pub version: i16,
    pub client_id: String,
    pub caller: Caller,
}

/// Answers a request with a whole frame.
pub async fn dispatch(call: &Call, api: ApiKey, correlation_id: i32, body: Bytes) -> Result<Bytes, Closing> {
    let asked = Asked { call, correlation_id, body };
    match api {
        ApiKey::AddOffsetsToTxn => asked.answer(add_offsets_to_txn::handle).await,
        ApiKey::AddPartitionsToTxn => asked.answer(add_partitions_to_txn::handle).await,
        ApiKey::AlterClientQuotas => asked.answer(access::quotas::alter).await,
        ApiKey::AlterConfigs => asked.answer(configs::alter::replace).await,
        ApiKey::AlterPartitionReassignments => asked.answer(alter_partition_reassignments::handle).await,
        ApiKey::AlterUserScramCredentials => asked.answer(access::users::alter).await,
        ApiKey::ApiVersions => asked.answer(api_versions::handle).await,
        ApiKey::ConsumerGroupDescribe => asked.answer(consumer_group_describe::handle).await,
        ApiKey::ConsumerGroupHeartbeat => asked.answer(consumer_group_heartbeat::handle).await,
        ApiKey::CreateAcls => asked.answer(access::acls::create).await,
        ApiKey::CreatePartitions => asked.answer(create_partitions::handle).await,
        ApiKey::CreateTopics => asked.answer(create_topics::handle).await,
        ApiKey::DeleteAcls => asked.answer(access::acls::delete).await,
        ApiKey::DeleteGroups => asked.answer(delete_groups::handle).await,
        ApiKey::DeleteRecords => asked.answer(delete_records::handle).await,
        ApiKey::DeleteTopics => asked.answer(delete_topics::handle).await,
        ApiKey::DescribeAcls => asked.answer(access::acls::describe).await,
        ApiKey::DescribeClientQuotas => asked.answer(access::quotas::describe).await,
        ApiKey::DescribeCluster => asked.answer(describe_cluster::handle).await,
        ApiKey::DescribeConfigs => asked.answer(configs::describe::handle).await,
        ApiKey::DescribeGroups => asked.answer(describe_groups::handle).await,
        ApiKey::DescribeLogDirs => asked.answer(describe_log_dirs::handle).await,
        ApiKey::DescribeProducers => asked.answer(describe_producers::handle).await,
        ApiKey::DescribeQuorum => asked.answer(describe_quorum::handle).await,
        ApiKey::DescribeTopicPartitions => asked.answer(describe_topic_partitions::handle).await,
        ApiKey::DescribeTransactions => asked.answer(describe_transactions::handle).await,
        ApiKey::DescribeUserScramCredentials => asked.answer(access::users::describe).await,
        ApiKey::ElectLeaders => asked.answer(elect_leaders::handle).await,
        ApiKey::EndTxn => asked.answer(end_txn::handle).await,
        ApiKey::FindCoordinator => asked.answer(find_coordinator::handle).await,
        ApiKey::Heartbeat => asked.answer(heartbeat::handle).await,
        ApiKey::IncrementalAlterConfigs => asked.answer(configs::alter::edit).await,
        ApiKey::InitProducerId => asked.answer(init_producer_id::handle).await,
        ApiKey::JoinGroup => asked.answer(join_group::handle).await,
        ApiKey::LeaveGroup => asked.answer(leave_group::handle).await,
        ApiKey::ListGroups => asked.answer(list_groups::handle).await,
        ApiKey::ListOffsets => asked.answer(list_offsets::handle).await,
        ApiKey::ListPartitionReassignments => asked.answer(list_partition_reassignments::handle).await,
        ApiKey::ListTransactions => asked.answer(list_transactions::handle).await,
        ApiKey::Metadata => asked.answer(metadata::handle).await,
        ApiKey::OffsetCommit => asked.answer(offset_commit::handle).await,
        ApiKey::OffsetDelete => asked.answer(offset_delete::handle).await,
        ApiKey::OffsetFetch => asked.answer(offset_fetch::handle).await,
        ApiKey::OffsetForLeaderEpoch => asked.answer(offset_for_leader_epoch::handle).await,
        ApiKey::RemoveRaftVoter => asked.answer(remove_raft_voter::handle).await,
        ApiKey::SaslAuthenticate => asked.answer(sasl::authenticate).await,
        ApiKey::SaslHandshake => asked.answer(sasl::handshake).await,
        ApiKey::SyncGroup => asked.answer(sync_group::handle).await,
        ApiKey::TxnOffsetCommit => asked.answer(txn_offset_commit::handle).await,
        ApiKey::UnregisterBroker => asked.answer(unregister_broker::handle).await,
        ApiKey::WriteTxnMarkers => write_txn_markers::answer(call, correlation_id, asked.body).await,
        _ => Err(Closing::Because(format!("{api:?} is not served"))),
    }
}

struct Asked<'a> {
    call: &'a Call,
    correlation_id: i32,
    body: Bytes,
}

impl Asked<'_> {
    async fn answer<R: Request>(
        self,
        handle: impl AsyncFnOnce(&Call, R) -> R::Response,
    ) -> Result<Bytes, Closing> {
        let version = self.call.version;
        let response = handle(self.call, decode_body(self.body, version)?).await;
        encode_response(self.correlation_id, version, &response)
            .map_err(|error| Closing::Because(format!("cannot encode a response: {error}")))
    }
}
