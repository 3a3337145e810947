//! Topics, settings and producer ids.

use millrace_wire::{TopicId, TopicRef};

use super::*;
use crate::metadata::DELETIONS_REMEMBERED;

impl Cluster {
    fn codes(&mut self, command: Command) -> Vec<Option<ErrorCode>> {
        self.run(command).into_topics().into_iter().map(|result| result.err().map(|it| it.code)).collect()
    }

    pub(super) fn create(&mut self, topic: NewTopic) -> Option<ErrorCode> {
        self.codes(Command::CreateTopics { topics: vec![topic], validate_only: false })[0]
    }

    pub(super) fn grow(
        &mut self,
        name: &str,
        count: i32,
        assignments: Option<Vec<Vec<NodeId>>>,
    ) -> Option<ErrorCode> {
        let topics = vec![Growth { name: name.to_owned(), count, assignments }];
        self.codes(Command::CreatePartitions { topics, validate_only: false })[0]
    }

    pub(super) fn edit(
        &mut self,
        resource: ConfigResource,
        replace_all: bool,
        key: &str,
        edit: ConfigEdit,
    ) -> Option<ErrorCode> {
        let changes = vec![ConfigChange { resource, replace_all, edits: vec![(key.to_owned(), edit)] }];
        let mut results = self.run(Command::AlterConfigs { changes, validate_only: false }).into_configs();
        results.remove(0).err().map(|refusal| refusal.code)
    }

    pub(super) fn replicas(&self, name: &str) -> Vec<Vec<NodeId>> {
        self.image.topic_named(name).unwrap().partitions.iter().map(|it| it.replicas.clone()).collect()
    }
}

pub(super) fn counted(name: &str, partitions: i32, replication_factor: i16) -> NewTopic {
    let layout = Layout::Counts { partitions, replication_factor };
    NewTopic { name: name.to_owned(), layout, configs: BTreeMap::new() }
}

pub(super) fn manual(assignments: &[(i32, &[NodeId])]) -> NewTopic {
    let assignments = assignments.iter().map(|(index, replicas)| (*index, replicas.to_vec()));
    NewTopic { layout: Layout::Manual(assignments.collect()), ..counted("manual", 1, 1) }
}

fn delete(name: &str) -> Command {
    Command::DeleteTopics(vec![TopicRef::Name(name.into())])
}

#[test]
fn refuses_bad_topics_with_kafkas_codes() {
    let mut cluster = Cluster::new(1);
    for name in ["a.b_c", &"x".repeat(249), "...", "-"] {
        assert_eq!(cluster.create(counted(name, 1, 1)), None, "{name}");
    }
    let before = cluster.image.clone();
    for name in ["", ".", "..", "a b", "a/b", "é", &"x".repeat(250), "a_b_c", "a_b.c", "a.b.c"] {
        assert_eq!(cluster.create(counted(name, 1, 1)), Some(ErrorCode::InvalidTopicException), "{name}");
    }
    let configs = BTreeMap::from([("retention.ms".to_owned(), "soon".to_owned())]);
    for (topic, code) in [
        (counted("a.b_c", 0, 0), ErrorCode::TopicAlreadyExists),
        (counted("__cluster_metadata", 1, 1), ErrorCode::InvalidRequest),
        (counted("t", 0, 1), ErrorCode::InvalidPartitions),
        (counted("t", i32::MIN, 1), ErrorCode::InvalidPartitions),
        (counted("t", i32::MAX, 1), ErrorCode::PolicyViolation),
        (counted("t", 0, 0), ErrorCode::InvalidReplicationFactor),
        (counted("t", 1, 2), ErrorCode::InvalidReplicationFactor),
        (NewTopic { configs, ..counted("t", 1, 1) }, ErrorCode::InvalidConfig),
    ] {
        assert_eq!(cluster.create(topic.clone()), Some(code), "{topic:?}");
    }
    assert_eq!(cluster.image, before);
    cluster.run(delete("a.b_c"));
    assert_eq!(cluster.create(counted("a_b_c", 1, 1)), None);
}

#[test]
fn follows_only_sound_assignments() {
    let mut cluster = Cluster::new(2);
    for topic in [
        manual(&[]),
        manual(&[(0, &[])]),
        manual(&[(0, &[3])]),
        manual(&[(0, &[1, 1])]),
        manual(&[(1, &[1])]),
        manual(&[(0, &[1]), (0, &[2])]),
        manual(&[(0, &[1]), (1, &[1, 2])]),
    ] {
        assert_eq!(cluster.create(topic.clone()), Some(ErrorCode::InvalidReplicaAssignment), "{topic:?}");
    }
    assert_eq!(cluster.create(manual(&[(1, &[1, 2]), (0, &[2, 1])])), None);
    assert_eq!(cluster.grow("manual", 3, Some(vec![vec![1]])), Some(ErrorCode::InvalidReplicaAssignment));
    assert_eq!(cluster.grow("manual", 4, Some(vec![vec![1, 2]])), Some(ErrorCode::InvalidReplicaAssignment));
    assert_eq!(cluster.grow("manual", 3, Some(vec![vec![2, 1]])), None);
    assert_eq!(cluster.replicas("manual"), [[2, 1], [1, 2], [2, 1]]);
}

#[test]
fn topics_only_grow_and_stay_balanced() {
    let mut cluster = Cluster::new(3);
    cluster.create(counted("t", 4, 2));
    for count in [4, 3, 0, -1] {
        assert_eq!(cluster.grow("t", count, None), Some(ErrorCode::InvalidPartitions));
    }
    assert_eq!(cluster.grow("t", i32::MAX, None), Some(ErrorCode::PolicyViolation));
    assert_eq!(cluster.grow("other", 2, None), Some(ErrorCode::UnknownTopicOrPartition));
    assert_eq!(cluster.grow("t", 9, None), None);
    let replicas = cluster.replicas("t");
    for broker in 1..=3 {
        assert_eq!(replicas.iter().filter(|replicas| replicas[0] == broker).count(), 3);
        assert_eq!(replicas.iter().filter(|replicas| replicas.contains(&broker)).count(), 6);
    }
}

#[test]
fn limits_partitions_per_command_and_in_total() {
    let mut cluster = Cluster::new(1);
    let topics = vec![counted("a", 10_000, 1), counted("b", 1, 1)];
    let codes = cluster.codes(Command::CreateTopics { topics, validate_only: false });
    assert_eq!(codes, [Some(ErrorCode::PolicyViolation); 2]);
    cluster.image.partition_count = MAX_PARTITIONS - 2;
    assert_eq!(cluster.create(counted("a", 3, 1)), Some(ErrorCode::PolicyViolation));
    assert_eq!(cluster.create(counted("a", 2, 1)), None);
    assert_eq!(cluster.grow("a", 3, None), Some(ErrorCode::PolicyViolation));
    cluster.run(delete("a"));
    assert_eq!(cluster.create(counted("b", 2, 1)), None);
}

#[test]
fn a_trial_answers_alike_and_changes_nothing() {
    let mut cluster = Cluster::new(1);
    let before = cluster.image.clone();
    let topics = vec![counted("a.b", 1, 1), counted("a_b", 1, 1)];
    let tried = cluster.codes(Command::CreateTopics { topics: topics.clone(), validate_only: true });
    assert_eq!(cluster.image, before);
    assert_eq!(tried, [None, Some(ErrorCode::InvalidTopicException)]);
    assert_eq!(tried, cluster.codes(Command::CreateTopics { topics, validate_only: false }));
}

#[test]
fn remembers_only_the_latest_deletions() {
    let mut cluster = Cluster::new(1);
    cluster.create(counted("t", 1, 1));
    let id = cluster.image.topic_ids["t"];
    let twice = Command::DeleteTopics(vec![TopicRef::Id(id), TopicRef::Id(id), TopicRef::Name("t".into())]);
    let codes = cluster.codes(twice);
    assert_eq!(codes, [None, Some(ErrorCode::UnknownTopicId), Some(ErrorCode::UnknownTopicOrPartition)]);
    for nth in 0..DELETIONS_REMEMBERED as u128 {
        assert!(cluster.image.deleted_topics.contains(&id));
        let record = crate::metadata::records::TopicDeletedV1 { id: nth.to_be_bytes() };
        cluster.image.replay(record.into()).unwrap();
    }
    assert!(
        !cluster.image.deleted_topics.contains(&id) && cluster.image.deleted_topics.contains(&TopicId::ZERO)
    );
    assert_eq!(cluster.image.deleted_topics.len(), DELETIONS_REMEMBERED);
}

#[test]
fn edits_settings() {
    let mut cluster = Cluster::new(1);
    cluster.create(counted("t", 1, 1));
    let set = |value: &str| ConfigEdit::Set(value.to_owned());
    let append = |items: &str| ConfigEdit::Append { items: items.into(), inherited: "delete".into() };
    let subtract = ConfigEdit::Subtract { items: "delete".into(), inherited: "delete".into() };
    let invalid = Some(ErrorCode::InvalidConfig);
    for (replace_all, key, edit, code, expected) in [
        (false, "cleanup.policy", append("compact, delete"), None, "cleanup.policy=delete,compact"),
        (false, "cleanup.policy", append("shred"), invalid, "cleanup.policy=delete,compact"),
        (false, "cleanup.policy", subtract, None, "cleanup.policy=compact"),
        (false, "flush.ms", set("5"), None, "cleanup.policy=compact flush.ms=5"),
        (true, "retention.ms", set(&format!("{:0>40000}", 1)), invalid, "cleanup.policy=compact flush.ms=5"),
        (true, "retention.ms", set("6"), None, "retention.ms=6"),
        (false, "retention.ms", ConfigEdit::Delete, None, ""),
    ] {
        assert_eq!(
            cluster.edit(ConfigResource::Topic("t".into()), replace_all, key, edit),
            code,
            "{expected}"
        );
        let configs = cluster.image.topic_named("t").unwrap().configs.iter();
        assert_eq!(
            configs.map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(" "),
            expected
        );
    }
    let mut edit_broker =
        |broker, edit| cluster.edit(ConfigResource::Broker(broker), false, "log.retention.ms", edit);
    assert_eq!(edit_broker(Some(2), set("1")), Some(ErrorCode::BrokerIdNotRegistered));
    assert_eq!(edit_broker(None, set("soon")), Some(ErrorCode::InvalidRequest));
    assert_eq!([edit_broker(None, set("1")), edit_broker(Some(1), set("2"))], [None; 2]);
    assert_eq!(edit_broker(None, ConfigEdit::Delete), None);
    assert_eq!(cluster.image.broker_configs.keys().collect::<Vec<_>>(), [&Some(1)]);
}

#[test]
fn only_the_registered_run_of_a_broker_gets_producer_ids() {
    let mut cluster = Cluster::new(1);
    let allocate = |run| Command::AllocateProducerIds { broker: 1, incarnation: incarnation(1, run) };
    assert_eq!(cluster.run(allocate(1)).into_producer_ids(), Ok(0..1_000));
    cluster.restart(1);
    assert_eq!(cluster.run(allocate(1)).into_producer_ids().unwrap_err().code, ErrorCode::StaleBrokerEpoch);
    assert_eq!(cluster.run(allocate(2)).into_producer_ids(), Ok(1_000..2_000));
    cluster.image.cluster_id = Id128::ZERO;
    let refusal = cluster.register(registration(1, 3)).unwrap_err();
    assert_eq!(refusal.code, ErrorCode::InconsistentClusterId);
}

#[test]
fn any_history_keeps_the_indexes_true_and_survives_a_snapshot() {
    for seed in 0..20 {
        println!("seed {seed}");
        let mut random = fastrand::Rng::with_seed(seed);
        let mut cluster = Cluster::new(2);
        for _ in 0..100 {
            let name: String = (0..3).map(|_| random.choice(['a', '.', '_']).unwrap()).collect();
            let value = ConfigEdit::Set(random.u8(..).to_string());
            match random.u8(..7) {
                0 | 1 => _ = cluster.create(counted(&name, random.i32(0..4), random.i16(1..4))),
                2 => _ = cluster.grow(&name, random.i32(0..8), None),
                3 => _ = cluster.run(delete(&name)),
                4 => _ = cluster.edit(ConfigResource::Topic(name), random.bool(), "retention.ms", value),
                5 => _ = cluster.edit(ConfigResource::Broker(None), false, "log.retention.ms", value),
                _ => cluster.restart(random.i32(1..3)),
            }
            let image = &cluster.image;
            assert!(image.topics.values().all(|topic| image.topic_named_like(&topic.name) == Some(topic)));
        }
    }
}
