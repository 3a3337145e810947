use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use millrace_state::access::records::{AclV1, CredentialV1, QuotaV1, ScramV1};
use millrace_state::controller::*;
use millrace_state::metadata::records::OfflineReplicasV1;
use millrace_state::metadata::{BrokerDefaults, Directory, Endpoint, PartitionImage, TopicImage};
use millrace_wire::{ErrorCode, Id128, TopicId, TopicPartition, TopicRef, envelope};

use super::commands::{HeartbeatV1, WantsV1};
use super::messages::*;
use super::{commands, outcomes, sealed};
use crate::control::raft::{LeaderId, LogId, Vote};

const TOPIC: TopicId = TopicId(Id128([7; 16]));

fn endpoint() -> Endpoint {
    Endpoint { listener: "A".into(), host: "b".into(), port: 9092 }
}

fn all_commands() -> Vec<Command> {
    let (broker, broker_epoch, partition) = (1, 2, TopicPartition { topic: TOPIC, partition: 3 });
    let configs = BTreeMap::from([("k".to_owned(), "v".to_owned())]);
    let topic = |layout| NewTopic { name: "t".into(), layout, configs: configs.clone() };
    let edits = [
        ConfigEdit::Set("v".into()),
        ConfigEdit::Delete,
        ConfigEdit::Append { items: "a".into(), inherited: "b".into() },
        ConfigEdit::Subtract { items: "c".into(), inherited: "d".into() },
    ];
    let change = |resource| ConfigChange {
        resource,
        replace_all: true,
        edits: edits.clone().map(|it| ("k".into(), it)).into(),
    };
    vec![
        Command::RegisterBroker(Registration {
            cluster_id: Id128([1; 16]),
            id: broker,
            incarnation: Id128([2; 16]),
            endpoints: vec![endpoint()],
            rack: Some("east".into()),
            directories: vec![Directory { id: Id128([3; 16]), path: "/d".into() }],
            clean_epoch: Some(4),
            started_at_ms: 5,
            max_feature_level: 6,
            defaults: BrokerDefaults { min_insync_replicas: 7, unclean_leader_election: true },
        }),
        Command::Heartbeat { broker, broker_epoch, applied_position: 3, wants: Wants::Shutdown },
        Command::AlterIsr {
            broker,
            broker_epoch,
            changes: vec![IsrChange { partition, leader_epoch: 4, partition_epoch: 5, isr: vec![(6, 7)] }],
        },
        Command::ReportLogs {
            broker,
            broker_epoch,
            logs: vec![LogReport { partition, leader_epoch: 4, last_epoch: 5, end_offset: 6 }],
        },
        Command::ReplicasLost { broker, broker_epoch, partitions: vec![partition], at_start: true },
        Command::ElectLeaders { election: Election::Unclean, partitions: Some(vec![("t".into(), 1)]) },
        Command::AlterReassignments {
            moves: vec![Reassignment { topic: "t".into(), partition: 1, target: Some(vec![2]) }],
            allow_replication_factor_change: true,
        },
        Command::UnregisterBroker(broker),
        Command::AllocateProducerIds { broker, incarnation: Id128([2; 16]) },
        Command::CreateTopics {
            topics: vec![
                topic(Layout::Counts { partitions: 1, replication_factor: 2 }),
                topic(Layout::Growing { partitions: 3, max_replicas: 4 }),
                topic(Layout::Manual(vec![(0, vec![5])])),
            ],
            validate_only: true,
        },
        Command::CreatePartitions {
            topics: vec![Growth { name: "t".into(), count: 2, assignments: Some(vec![vec![1]]) }],
            validate_only: true,
        },
        Command::DeleteTopics(vec![TopicRef::Name("t".into()), TopicRef::Id(TOPIC)]),
        Command::AlterConfigs {
            changes: vec![change(ConfigResource::Topic("t".into())), change(ConfigResource::Broker(Some(1)))],
            validate_only: true,
        },
    ]
}

fn all_outcomes() -> Vec<Outcome> {
    let refusal = || Refusal::new(ErrorCode::PolicyViolation, "No.");
    let partitions =
        vec![PartitionImage { leader: 1, replicas: vec![1, 2], isr: vec![1], ..Default::default() }];
    let topic = TopicImage {
        id: TOPIC,
        name: "t".into(),
        partitions,
        configs: [("k".into(), "v".into())].into(),
        grows_to: 3,
    };
    vec![
        Outcome::Registered(Ok(1)),
        Outcome::ProducerIds(Ok(1..2)),
        Outcome::Topics(vec![Ok(Arc::new(topic)), Err(refusal())]),
        Outcome::Configs(vec![Ok(()), Err(refusal())]),
        Outcome::Heartbeat(Ok(Standing::MayStop)),
        Outcome::Done(Err(refusal())),
        Outcome::Elections(vec![Elected { topic: "t".into(), partition: 1, result: Err(refusal()) }]),
        Outcome::Reassignments(vec![Ok(())]),
    ]
}

fn all_messages() -> Vec<Vec<u8>> {
    let leader_id = LeaderId { term: 1, node_id: 2 };
    let (vote, id) =
        (|| (&Vote { leader_id, committed: true }).into(), Some(LogId::new(leader_id, 3).into()));
    let member = MemberV1 { raft_id: 1, node_id: 2, votes: true, endpoint: Some(endpoint().into()) };
    let controller = ControllerV1 {
        raft_id: 1,
        endpoint: member.endpoint.clone(),
        session_timeout_ms: 2,
        term: 3,
        last_entry: id,
        leads: true,
        hears_leader: false,
        stands_aside: true,
        members: vec![member.clone()],
        removed: vec![[4; 16]],
        founders: vec![5],
    };
    let heartbeat =
        Some(HeartbeatV1 { broker: 1, broker_epoch: 2, applied_position: 3, wants: WantsV1::Serving });
    let namesake = member.endpoint.clone();
    let nodes = vec![ProgressV1 { member, position: 4, heard_at_ms: 5, caught_up_at_ms: 6 }];
    vec![
        sealed(&HelloV1 { min_version: 1, max_version: 2, release: "0.1.0".into() }),
        sealed(&StatusV1 {
            cluster_id: Some([1; 16]),
            node_id: 2,
            run: [3; 16],
            position: 4,
            heartbeat,
            controller: Some(controller),
            namesake,
        }),
        sealed(&ToV1 { raft_id: 1 }),
        sealed(&DeclinedV1 { code: 41 }),
        sealed(&AppendV1 { vote: vote(), previous: id, committed: None }),
        sealed(&AppendedV1::HigherVote(vote())),
        sealed(&CandidacyV1 { vote: vote(), last_entry: id }),
        sealed(&BallotV1 { vote: vote(), granted: true, last_entry: id }),
        sealed(&InstallV1 { vote: vote() }),
        sealed(&FollowV1 { after: id }),
        sealed(&EntriesV1),
        sealed(&DescribeQuorumV1),
        sealed(&QuorumV1 { leader_id: 1, term: 2, position: 3, nodes }),
        sealed(&RemoveVoterV1 { node_id: 1, raft_id: 2 }),
    ]
}

#[test]
fn commands_and_outcomes_arrive_as_they_were_sent() {
    for command in all_commands() {
        let bytes = commands::seal(command.clone());
        let arrived = commands::decode(&envelope::open(&bytes).unwrap().0).unwrap();
        assert_eq!(format!("{arrived:?}"), format!("{command:?}"));
    }
    for outcome in all_outcomes() {
        assert_eq!(outcomes::open(&outcomes::seal((outcome.clone(), 9))).unwrap(), (outcome, 9));
    }
}

/// A release that fails this cannot roll into a cluster.
#[test]
fn the_first_version_of_the_protocol_has_not_changed() {
    let commands = all_commands().into_iter().map(commands::seal);
    let outcomes = all_outcomes().into_iter().map(|outcome| outcomes::seal((outcome, 9)));
    let bytes: Vec<u8> = all_messages().into_iter().chain(commands).chain(outcomes).flatten().collect();
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures/metadata-v1/messages");
    assert!(bytes == std::fs::read(fixture).unwrap());
}

#[test]
fn a_change_of_acls_users_and_quotas_arrives_in_its_first_layout() {
    let (name, principal, host) = ("t".into(), "User:a".into(), "*".into());
    let acl = AclV1 {
        exists: true,
        resource_type: 2,
        pattern: 4,
        name,
        principal,
        host,
        operation: 5,
        permission: 3,
    };
    let credential = CredentialV1 { salt: vec![1], stored_key: vec![2], server_key: vec![3], iterations: 4 };
    let user = |credential| vec![ScramV1 { user: "a".into(), mechanism: 1, credential }];
    let quota =
        QuotaV1 { user: Some(Some("a".into())), client_id: Some(None), ip: None, key: 1, value: Some(2.5) };
    let changes = vec![
        AccessChange::Acl(acl),
        AccessChange::User(user(None)),
        AccessChange::FirstUser(user(Some(credential))),
        AccessChange::Quotas(vec![quota]),
    ];
    let command = Command::AlterAccess { changes, validate_only: true };
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures/metadata-access");
    let stored = std::fs::read(fixture).unwrap();
    assert!(commands::seal(command.clone()) == stored);
    let arrived = commands::decode(&envelope::open(&stored).unwrap().0).unwrap();
    assert_eq!(format!("{arrived:?}"), format!("{command:?}"));
    // Debug leaves out a credential's keys.
    assert!(commands::seal(arrived) == stored);
}

#[test]
fn what_is_said_and_stored_about_disks_has_not_changed() {
    let (broker, broker_epoch, partitions) = (1, 2, vec![TopicPartition { topic: TOPIC, partition: 3 }]);
    let full = Command::ReplicasFull { broker, broker_epoch, partitions: partitions.clone() };
    let mut bytes = Vec::new();
    for command in [Command::ReplicasOffline { broker, broker_epoch, partitions }, full] {
        let sealed = commands::seal(command.clone());
        let arrived = commands::decode(&envelope::open(&sealed).unwrap().0).unwrap();
        assert_eq!(format!("{arrived:?}"), format!("{command:?}"));
        bytes.extend(sealed);
    }
    bytes.extend(sealed(&OfflineReplicasV1 { broker, topic: TOPIC.0.0, partitions: vec![3] }));
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures/metadata-disks");
    assert!(bytes == std::fs::read(fixture).unwrap());
}
