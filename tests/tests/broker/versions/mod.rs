//! Every served version of every API, through a codec that the broker does not use for its hot paths.

mod access;
mod configs;
mod data;
mod groups;
mod markers;
mod quorum;
mod replicas;
mod topics;
mod transactions;

use kafka_protocol::messages::{ApiKey, ApiVersionsRequest, ApiVersionsResponse};
use kafka_protocol::protocol::Decodable;
use millrace_tests::{Broker, Client, ErrorCode, text};
use millrace_wire::api::SERVED;

/// Uses the API at one version, and checks the answer. All versions of an API share one broker.
type Case = fn(&Broker, &mut Client, i16);

const CASES: &[(ApiKey, Case)] = &[
    (ApiKey::Produce, data::produce),
    (ApiKey::Fetch, data::fetch),
    (ApiKey::ListOffsets, data::list_offsets),
    (ApiKey::Metadata, topics::metadata),
    (ApiKey::OffsetCommit, groups::offset_commit),
    (ApiKey::OffsetFetch, groups::offset_fetch),
    (ApiKey::FindCoordinator, groups::find_coordinator),
    (ApiKey::JoinGroup, groups::join_group),
    (ApiKey::Heartbeat, groups::heartbeat),
    (ApiKey::LeaveGroup, groups::leave_group),
    (ApiKey::SyncGroup, groups::sync_group),
    (ApiKey::DescribeGroups, groups::describe_groups),
    (ApiKey::ListGroups, groups::list_groups),
    (ApiKey::DeleteGroups, groups::delete_groups),
    (ApiKey::TxnOffsetCommit, crate::groups::transactions::use_version),
    (ApiKey::OffsetDelete, groups::offset_delete),
    (ApiKey::ConsumerGroupHeartbeat, groups::consumer_group_heartbeat),
    (ApiKey::ConsumerGroupDescribe, groups::consumer_group_describe),
    (ApiKey::ApiVersions, api_versions),
    (ApiKey::SaslHandshake, crate::sasl::versions::handshake),
    (ApiKey::SaslAuthenticate, crate::sasl::versions::authenticate),
    (ApiKey::CreateTopics, topics::create_topics),
    (ApiKey::DeleteTopics, topics::delete_topics),
    (ApiKey::DeleteRecords, data::delete_records),
    (ApiKey::InitProducerId, data::init_producer_id),
    (ApiKey::AddPartitionsToTxn, transactions::add_partitions),
    (ApiKey::AddOffsetsToTxn, transactions::add_offsets),
    (ApiKey::EndTxn, transactions::end),
    (ApiKey::DescribeTransactions, transactions::describe),
    (ApiKey::ListTransactions, transactions::list),
    (ApiKey::OffsetForLeaderEpoch, data::offset_for_leader_epoch),
    (ApiKey::WriteTxnMarkers, markers::write_txn_markers),
    (ApiKey::DescribeProducers, markers::describe_producers),
    (ApiKey::DescribeLogDirs, data::describe_log_dirs),
    (ApiKey::DescribeAcls, access::acls),
    (ApiKey::CreateAcls, access::acls),
    (ApiKey::DeleteAcls, access::acls),
    (ApiKey::DescribeClientQuotas, access::quotas),
    (ApiKey::AlterClientQuotas, access::quotas),
    (ApiKey::DescribeUserScramCredentials, access::users),
    (ApiKey::AlterUserScramCredentials, access::users),
    (ApiKey::DescribeConfigs, configs::describe),
    (ApiKey::AlterConfigs, configs::replace),
    (ApiKey::IncrementalAlterConfigs, configs::edit),
    (ApiKey::ElectLeaders, replicas::elect_leaders),
    (ApiKey::AlterPartitionReassignments, replicas::alter_reassignments),
    (ApiKey::ListPartitionReassignments, replicas::list_reassignments),
    (ApiKey::UnregisterBroker, replicas::unregister_broker),
    (ApiKey::CreatePartitions, topics::create_partitions),
    (ApiKey::DescribeQuorum, quorum::describe),
    (ApiKey::RemoveRaftVoter, quorum::remove_voter),
    (ApiKey::DescribeCluster, topics::describe_cluster),
    (ApiKey::DescribeTopicPartitions, topics::describe_topic_partitions),
];

fn case_for(key: ApiKey) -> Option<Case> {
    CASES.iter().find(|(covered, _)| *covered == key).map(|&(_, case)| case)
}

#[test]
fn every_served_api_has_a_case() {
    let missing: Vec<_> = SERVED.iter().map(|api| api.key).filter(|&key| case_for(key).is_none()).collect();
    assert_eq!(missing, []);
}

#[test]
fn every_served_version_works() {
    for api in SERVED {
        let Some(case) = case_for(api.key) else { continue };
        let broker = Broker::setup().set("offsets.topic.num.partitions", 2);
        let broker = broker.set("transaction.state.log.num.partitions", 2).start();
        for version in api.min..=api.max {
            println!("{:?} v{version}", api.key);
            case(&broker, &mut broker.client(), version);
        }
    }
}

fn api_versions(_: &Broker, client: &mut Client, version: i16) {
    let request = ApiVersionsRequest::default()
        .with_client_software_name(text("tests"))
        .with_client_software_version(text("1.0"));
    let response = client.call(&request, version);
    assert_eq!(response.error_code, 0);
    let mut found: Vec<_> =
        response.api_keys.iter().map(|a| (a.api_key, a.min_version, a.max_version)).collect();
    let mut expected: Vec<_> =
        SERVED.iter().map(|api| (api.key as i16, api.advertised_min, api.max)).collect();
    found.sort();
    expected.sort();
    assert_eq!(found, expected);
}

#[test]
fn the_versions_that_clients_insist_on_are_advertised() {
    let broker = Broker::start();
    let advertised = broker.client().call(&ApiVersionsRequest::default(), 0).api_keys;
    for (key, version) in
        [(ApiKey::Produce, 0), (ApiKey::Metadata, 0), (ApiKey::Fetch, 4), (ApiKey::Fetch, 12)]
    {
        let api = advertised.iter().find(|api| api.api_key == key as i16).unwrap();
        assert!((api.min_version..=api.max_version).contains(&version), "{key:?} v{version}");
    }
}

#[test]
fn a_too_new_api_versions_gets_our_range_in_a_v0_body() {
    let broker = Broker::start();
    let mut client = broker.client();
    let (mut frame, _) = client.frame(&ApiVersionsRequest::default(), 3);
    frame[6..8].copy_from_slice(&999_i16.to_be_bytes());
    std::io::Write::write_all(client.stream(), &frame).unwrap();

    let mut body = client.read_frame().unwrap();
    assert_eq!(body.split_to(4), frame[8..12], "the header is the correlation id alone");
    let response = ApiVersionsResponse::decode(&mut body, 0).unwrap();
    assert!(body.is_empty());
    assert_eq!(response.error_code, ErrorCode::UnsupportedVersion.code());
    let ours = response.api_keys.iter().find(|api| api.api_key == ApiKey::ApiVersions as i16).unwrap();
    assert_eq!((ours.min_version, ours.max_version), (0, 4));
    client.ping();
}
