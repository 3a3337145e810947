//! Creating, growing and deleting topics.

use kafka_protocol::messages::create_partitions_request::{
    CreatePartitionsAssignment, CreatePartitionsTopic,
};
use kafka_protocol::messages::create_topics_request::{CreatableReplicaAssignment, CreatableTopic};
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::{CreatePartitionsRequest, CreateTopicsRequest};
use millrace_tests::ErrorCode::*;
use millrace_tests::records::batch;
use millrace_tests::requests::{LATEST, create_topic};
use millrace_tests::{Broker, topic_name, wait_until};
use uuid::Uuid;

use super::{all_topics, deletion_of, error, topic_names};

fn counted(name: &str, partitions: i32, replication_factor: i16) -> CreatableTopic {
    create_topic(name, partitions, &[]).topics.remove(0).with_replication_factor(replication_factor)
}

fn assigned(name: &str, assignments: &[(i32, i32)]) -> CreatableTopic {
    let assignment = |&(index, broker): &(i32, i32)| {
        CreatableReplicaAssignment::default().with_partition_index(index).with_broker_ids(vec![broker.into()])
    };
    counted(name, -1, -1).with_assignments(assignments.iter().map(assignment).collect())
}

fn creation_of(topics: Vec<CreatableTopic>) -> CreateTopicsRequest {
    CreateTopicsRequest::default().with_timeout_ms(120_000).with_topics(topics)
}

#[test]
fn each_topic_of_a_request_gets_its_own_answer() {
    let broker = Broker::setup().set("num.partitions", 4).start();
    let mut client = broker.client();
    client.create_topic("taken.name", 1, &[]);
    let configured = |name, key, value| create_topic(name, 1, &[(key, value)]).topics.remove(0);
    let mut null_value = configured("null", "retention.ms", "");
    null_value.configs[0].value = None;
    let cases = [
        (counted("defaults", -1, -1), None),
        (assigned("manual", &[(1, 1), (0, 1)]), None),
        (counted("twice", 1, 1), Some(InvalidRequest)),
        (counted("taken.name", 1, 1), Some(TopicAlreadyExists)),
        (counted("taken_name", 1, 1), Some(InvalidTopicException)),
        (counted("../up", 1, 1), Some(InvalidTopicException)),
        (counted("none", 0, 1), Some(InvalidPartitions)),
        (counted("copies", 1, 2), Some(InvalidReplicationFactor)),
        (assigned("stranger", &[(0, 2)]), Some(InvalidReplicaAssignment)),
        (assigned("both", &[(0, 1)]).with_num_partitions(1), Some(InvalidRequest)),
        (configured("value", "retention.ms", "soon"), Some(InvalidConfig)),
        (configured("key", &"é".repeat(16_380), "1"), Some(InvalidConfig)),
        (null_value, Some(InvalidConfig)),
    ];
    let topics = cases.iter().map(|(topic, _)| topic.clone()).chain([counted("twice", 2, 1)]);
    let request = creation_of(topics.collect());
    for (validate_only, version, topics_afterwards) in [(true, 4, 1), (false, 7, 3)] {
        let results = client.call(&request.clone().with_validate_only(validate_only), version).topics;
        assert_eq!(results.len(), cases.len());
        for (result, (topic, expected)) in results.iter().zip(&cases) {
            assert_eq!((&result.name, error(result.error_code)), (&topic.name, *expected));
            assert_eq!(result.error_message.is_some(), expected.is_some());
        }
        assert_eq!(topic_names(&mut client).len(), topics_afterwards);
    }
    let counts: Vec<_> = all_topics(&mut client).iter().map(|topic| topic.partitions.len()).collect();
    assert_eq!(counts, [4, 2, 1]);
}

#[test]
fn a_created_topic_has_its_folders_and_reports_its_settings() {
    let broker = Broker::start();
    let name = "n".repeat(249);
    let created =
        broker.client().call(&create_topic(&name, 2, &[("retention.ms", "5000")]), 7).topics.remove(0);
    assert!(broker.data_dir().join(format!("{name}-1")).is_dir());
    let configs = created.configs.unwrap();
    let find = |key| {
        configs.iter().find(|it| it.name.as_str() == key).map(|it| (it.value.as_deref(), it.config_source))
    };
    assert_eq!(find("retention.ms"), Some((Some("5000"), 1)));
    assert_eq!(find("cleanup.policy"), Some((Some("delete"), 5)));
}

#[test]
fn too_many_partitions_refuse_the_whole_request() {
    let broker = Broker::start();
    let mut client = broker.client();
    for count in [10_000, i32::MAX] {
        let results = client.call(&creation_of(vec![counted("a", count, 1), counted("b", 1, 1)]), 7).topics;
        assert_eq!(
            results.iter().map(|it| error(it.error_code)).collect::<Vec<_>>(),
            [Some(PolicyViolation); 2]
        );
    }
    assert!(topic_names(&mut client).is_empty());
}

#[test]
fn a_topic_grows_and_keeps_its_records() {
    let broker = Broker::start();
    let mut client = broker.client();
    let topic = client.create_topic("numbers", 2, &[]);
    client.append(&topic, 0, batch(&["one"]));
    let growth = |name, count| {
        CreatePartitionsTopic::default().with_name(topic_name(name)).with_count(count).with_assignments(None)
    };
    let onto =
        |broker: i32| Some(vec![CreatePartitionsAssignment::default().with_broker_ids(vec![broker.into()])]);
    for (topics, validate_only, expected, count) in [
        (vec![growth("numbers", 2)], false, Some(InvalidPartitions), 2),
        (vec![growth("numbers", 1)], false, Some(InvalidPartitions), 2),
        (vec![growth("numbers", i32::MAX)], false, Some(PolicyViolation), 2),
        (vec![growth("letters", 3)], false, Some(UnknownTopicOrPartition), 2),
        (vec![growth("numbers", 3), growth("numbers", 4)], false, Some(InvalidRequest), 2),
        (vec![growth("numbers", 3).with_assignments(onto(2))], false, Some(InvalidReplicaAssignment), 2),
        (vec![growth("numbers", 3)], true, None, 2),
        (vec![growth("numbers", 3).with_assignments(onto(1))], false, None, 3),
    ] {
        let request = CreatePartitionsRequest::default().with_timeout_ms(120_000).with_topics(topics);
        let results = client.call(&request.with_validate_only(validate_only), 3).results;
        assert_eq!(results.iter().map(|it| error(it.error_code)).collect::<Vec<_>>(), [expected]);
        assert_eq!(all_topics(&mut client)[0].partitions.len(), count);
    }
    assert_eq!([0, 2].map(|partition| client.append(&topic, partition, batch(&["two"]))), [1, 0]);
}

#[test]
fn a_deleted_topic_comes_back_empty_with_a_new_id() {
    let broker = Broker::start();
    let mut client = broker.client();
    let first = client.create_topic("cities", 2, &[]);
    client.append(&first, 0, batch(&["Oslo"]));
    let results = client.call(&deletion_of(&["cities", "towns"]), 5).responses;
    let errors: Vec<_> = results.iter().map(|it| error(it.error_code)).collect();
    assert_eq!(errors, [None, Some(UnknownTopicOrPartition)]);
    wait_until("the folder to go", || !broker.data_dir().join("cities-0").exists());

    let second = client.create_topic("cities", 1, &[]);
    assert_ne!(second.id, first.id);
    assert_eq!(client.offset(&second, 0, LATEST), 0);
}

#[test]
fn an_ambiguous_deletion_deletes_nothing() {
    let broker = Broker::start();
    let mut client = broker.client();
    let id = client.create_topic("cities", 1, &[]).id;
    let entry = |name: Option<&str>, id| {
        DeleteTopicState::default().with_name(name.map(topic_name)).with_topic_id(id)
    };
    let (by_name, by_id) = (entry(Some("cities"), Uuid::nil()), entry(None, id));
    for (topics, expected) in [
        (vec![entry(Some("cities"), id), entry(None, Uuid::nil())], vec![InvalidRequest; 2]),
        (vec![by_name.clone(), by_name.clone()], vec![InvalidRequest]),
        (vec![by_id.clone(), by_id.clone()], vec![InvalidRequest]),
        (vec![by_name, by_id], vec![InvalidRequest; 2]),
        (vec![entry(None, Uuid::new_v4())], vec![UnknownTopicId]),
    ] {
        let results = client.call(&deletion_of(&[]).with_topics(topics), 6).responses;
        assert_eq!(results.iter().map(|it| error(it.error_code).unwrap()).collect::<Vec<_>>(), expected);
    }
    assert_eq!(topic_names(&mut client), ["cities"]);
}

#[test]
fn deletion_can_be_turned_off() {
    let broker = Broker::setup().set("delete.topic.enable", false).start();
    let mut client = broker.client();
    client.create_topic("cities", 1, &[]);
    for (version, expected) in [(2, InvalidRequest), (3, TopicDeletionDisabled)] {
        assert_eq!(
            error(client.call(&deletion_of(&["cities"]), version).responses[0].error_code),
            Some(expected)
        );
    }
    assert_eq!(topic_names(&mut client), ["cities"]);
}
