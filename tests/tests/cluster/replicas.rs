//! What the tests of replication share. Their topics have one partition.

use std::fs;
use std::process::{Command, Output};

use bytes::Bytes;
use kafka_protocol::messages::create_topics_request::CreatableReplicaAssignment;
use millrace_tests::cluster::Cluster;
use millrace_tests::{ErrorCode, Topic, millrace_path, records, requests, wait_for, wait_until};

/// No broker is ever fenced for silence, so only the test changes the leaders and the ISR.
pub fn steady(brokers: i32) -> Cluster {
    Cluster::separate(1, brokers)
        .set("broker.session.timeout.ms", 600_000)
        .set("replica.lag.time.max.ms", 600_000)
}

/// Creates the topic `t` on these brokers, of which the first leads.
#[track_caller]
pub fn place(cluster: &Cluster, replicas: &[i32], configs: &[(&str, &str)]) -> Topic {
    let mut request = requests::create_topic("t", -1, configs);
    let brokers = replicas.iter().map(|&id| id.into()).collect();
    request.topics[0].replication_factor = -1;
    request.topics[0].assignments = vec![CreatableReplicaAssignment::default().with_broker_ids(brokers)];
    let created = cluster.any_client().call(&request, 7).topics.remove(0);
    assert_eq!(created.error_code, 0, "{:?}", created.error_message);
    let topic = Topic { name: "t".to_owned(), id: created.topic_id };
    await_state(cluster, &topic, replicas[0], replicas);
    topic
}

/// Waits until every running broker shows this leader, or -1, and this ISR in any order.
#[track_caller]
pub fn await_state(cluster: &Cluster, topic: &Topic, leader: i32, isr: &[i32]) {
    for id in cluster.running_brokers() {
        let mut client = cluster.client(id);
        wait_until(&format!("broker {id} to show the leader {leader} and the ISR {isr:?}"), || {
            client.partition(topic, 0).is_some_and(|it| {
                let in_sync = &it.isr_nodes;
                it.leader_id.0 == leader
                    && in_sync.len() == isr.len()
                    && in_sync.iter().all(|id| isr.contains(id))
            })
        });
    }
}

#[track_caller]
pub fn produce(cluster: &Cluster, id: i32, topic: &Topic, acks: i16, batch: Bytes) -> Option<ErrorCode> {
    let request = requests::produce(topic, [(0, batch)]).with_acks(acks);
    let response = cluster.client(id).call(&request, requests::PRODUCE_VERSION);
    ErrorCode::try_from_code(response.responses[0].partition_responses[0].error_code)
}

/// Sends an idempotent batch to whoever leads until it is acknowledged, and gives its offset.
#[track_caller]
pub fn insist(cluster: &Cluster, topic: &Topic, batch: Bytes) -> i64 {
    wait_for("an acknowledgement", || {
        let response = cluster.client(cluster.leader(topic, 0)).produce(topic, 0, batch.clone());
        let error = ErrorCode::try_from_code(response.error_code);
        assert!(error.is_none_or(|error| error.is_retriable()), "{error:?}");
        error.is_none().then_some(response.base_offset)
    })
}

/// Waits until consumers of this broker see just these values, which fit one fetch.
#[track_caller]
pub fn await_values(cluster: &Cluster, id: i32, topic: &Topic, expected: &[&str]) {
    let mut client = cluster.client(id);
    wait_until(&format!("broker {id} to serve {expected:?}"), || {
        records::values(&records::decode(&client.fetch(topic, 0, 0).records)) == expected
    });
}

pub fn stored(cluster: &Cluster, id: i32) -> Vec<u8> {
    cluster.node(id).segments("t", 0).iter().flat_map(|path| fs::read(path).unwrap_or_default()).collect()
}

#[track_caller]
pub fn await_same_bytes(cluster: &Cluster, ids: &[i32]) {
    wait_until(&format!("brokers {ids:?} to hold the same bytes"), || {
        let first = stored(cluster, ids[0]);
        !first.is_empty() && ids[1..].iter().all(|&id| stored(cluster, id) == first)
    });
}

/// Runs a `millrace` command that must succeed. `line` is split at spaces.
#[track_caller]
pub fn millrace(cluster: &Cluster, line: &str) -> String {
    let mut command = Command::new(millrace_path());
    command.args(line.split(' ')).args(["--bootstrap-server", &cluster.bootstrap_servers()]);
    succeeded(command.output().expect("millrace starts"))
}

#[track_caller]
pub fn succeeded(output: Output) -> String {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into_owned()
}
