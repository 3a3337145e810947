//! The table's cases for the APIs of the cluster as a whole.

use kafka_protocol::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};
use kafka_protocol::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};
use kafka_protocol::messages::alter_user_scram_credentials_request::ScramCredentialUpsertion;
use kafka_protocol::messages::elect_leaders_request::TopicPartitions;
use kafka_protocol::messages::{
    AlterClientQuotasRequest, AlterPartitionReassignmentsRequest, AlterUserScramCredentialsRequest, ApiKey,
    ApiVersionsRequest, CreateAclsRequest, DescribeAclsRequest, DescribeClientQuotasRequest,
    DescribeClusterRequest, DescribeLogDirsRequest, DescribeUserScramCredentialsRequest, ElectLeadersRequest,
    ListPartitionReassignmentsRequest, RemoveRaftVoterRequest, UnregisterBrokerRequest,
};
use millrace_state::access::{Operation, ResourceType};
use millrace_tests::cluster::describe_quorum;
use millrace_tests::{ErrorCode, text, topic_name};

use super::table::{Case, Probe, Scene, expecting, probe, unless_shown};
use super::{ANY, acl, delete_acls};

pub const CASES: &[Case] = &[
    (ApiKey::SaslHandshake, after_login),
    (ApiKey::SaslAuthenticate, after_login),
    (ApiKey::ApiVersions, after_login),
    (ApiKey::DescribeCluster, |_| probe(DescribeClusterRequest::default(), |it| it.error_code)),
    (ApiKey::DescribeAcls, |_| {
        let request = DescribeAclsRequest::default()
            .with_resource_type_filter(ANY)
            .with_pattern_type_filter(ANY)
            .with_operation(ANY)
            .with_permission_type(ANY);
        probe(request, |it| it.error_code)
    }),
    (ApiKey::CreateAcls, |scene| {
        let creations = vec![acl(Operation::Read, ResourceType::Topic, scene.name)];
        probe(CreateAclsRequest::default().with_creations(creations), |it| it.results[0].error_code)
    }),
    (ApiKey::DeleteAcls, |_| probe(delete_acls(None), |it| it.filter_results[0].error_code)),
    (ApiKey::DescribeLogDirs, |_| {
        // Before version 3 there is no error code.
        probe(DescribeLogDirsRequest::default().with_topics(None), |it| match it.error_code {
            0 => unless_shown(!it.results.is_empty(), ResourceType::Cluster),
            code => code,
        })
    }),
    (ApiKey::ElectLeaders, |scene| {
        let topic = TopicPartitions::default().with_topic(topic_name(scene.name)).with_partitions(vec![0]);
        probe(ElectLeadersRequest::default().with_topic_partitions(Some(vec![topic])), |it| {
            expecting(
                ErrorCode::ElectionNotNeeded,
                it.replica_election_results[0].partition_result[0].error_code,
            )
        })
    }),
    (ApiKey::AlterPartitionReassignments, |scene| {
        let moves = vec![ReassignablePartition::default().with_replicas(Some(vec![1.into()]))];
        let topic = ReassignableTopic::default().with_name(topic_name(scene.name)).with_partitions(moves);
        probe(AlterPartitionReassignmentsRequest::default().with_topics(vec![topic]), |it| it.error_code)
    }),
    (ApiKey::ListPartitionReassignments, |_| {
        probe(ListPartitionReassignmentsRequest::default(), |it| it.error_code)
    }),
    (ApiKey::DescribeClientQuotas, |_| probe(DescribeClientQuotasRequest::default(), |it| it.error_code)),
    (ApiKey::AlterClientQuotas, |_| {
        let user = EntityData::default().with_entity_type(text("user")).with_entity_name(Some(text("bob")));
        let rate = OpData::default().with_key(text("producer_byte_rate")).with_value(1024.0);
        let entry = EntryData::default().with_entity(vec![user]).with_ops(vec![rate]);
        probe(AlterClientQuotasRequest::default().with_entries(vec![entry]), |it| it.entries[0].error_code)
    }),
    (ApiKey::DescribeUserScramCredentials, |_| {
        probe(DescribeUserScramCredentialsRequest::default().with_users(None), |it| it.error_code)
    }),
    (ApiKey::AlterUserScramCredentials, |_| {
        let credential = ScramCredentialUpsertion::default()
            .with_name(text("bob"))
            .with_mechanism(1)
            .with_iterations(4096)
            .with_salt(vec![1; 16].into())
            .with_salted_password(vec![2; 32].into());
        let request = AlterUserScramCredentialsRequest::default().with_upsertions(vec![credential]);
        probe(request, |it| it.results[0].error_code)
    }),
    (ApiKey::DescribeQuorum, |_| probe(describe_quorum(), |it| it.error_code)),
    (ApiKey::UnregisterBroker, |_| {
        let request = UnregisterBrokerRequest::default().with_broker_id(9.into());
        probe(request, |it| expecting(ErrorCode::BrokerIdNotRegistered, it.error_code))
    }),
    (ApiKey::RemoveRaftVoter, |_| {
        let request = RemoveRaftVoterRequest::default().with_cluster_id(None).with_voter_id(9);
        probe(request, |it| expecting(ErrorCode::VoterNotFound, it.error_code))
    }),
];

/// The login that comes before each probe has used both SASL APIs without an ACL.
fn after_login(_: &mut Scene) -> Probe {
    Box::new(|client, _| client.call(&ApiVersionsRequest::default(), 0).error_code)
}
