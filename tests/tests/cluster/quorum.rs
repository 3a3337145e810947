//! Running a cluster: any broker takes requests, and nodes come and go.

use kafka_protocol::messages::create_topics_response::CreatableTopicResult;
use millrace_tests::cluster::{Cluster, FIRST_CONTROLLER, describe_quorum};
use millrace_tests::configs::{SET, TOPIC};
use millrace_tests::records::{batch, values};
use millrace_tests::{Client, ErrorCode, Topic, configs, requests, wait_for, wait_until};

/// For tests in which a broker must not be fenced, however loaded the machine is.
pub const LONG_SESSION_MS: i32 = 600_000;

pub fn try_create(client: &mut Client, name: &str) -> CreatableTopicResult {
    client.call(&requests::create_topic(name, 1, &[]), 7).topics.remove(0)
}

/// Through whichever broker leads.
#[track_caller]
pub fn append(cluster: &Cluster, topic: &Topic, partition: i32, value: &str) {
    wait_until("a produce to succeed", || {
        let mut leader = cluster.client(cluster.leader(topic, partition));
        leader.produce(topic, partition, batch(&[value])).error_code == 0
    });
}

#[track_caller]
pub fn read(cluster: &Cluster, topic: &Topic, partition: i32) -> Vec<String> {
    values(&cluster.client(cluster.leader(topic, partition)).read_all(topic, partition))
}

#[track_caller]
pub fn await_topics(cluster: &Cluster, names: &[&str]) {
    for id in cluster.running_brokers() {
        let mut client = cluster.client(id);
        wait_until("the topics to be known", || {
            client.metadata(names).topics.iter().all(|it| it.error_code == 0)
        });
    }
}

#[test]
fn every_broker_takes_admin_requests_and_shows_its_own_changes_at_once() {
    for cluster in [Cluster::combined(3), Cluster::separate(1, 3)] {
        let cluster = cluster.set("broker.session.timeout.ms", LONG_SESSION_MS).started();
        let mut producer_ids = Vec::new();
        for id in 1..=3 {
            let (mut client, name) = (cluster.client(id), format!("via-{id}"));
            client.create_topic(&name, 3, &[]);
            let edit = configs::edit((TOPIC, &name), &[(SET, "retention.ms", "5000")]);
            assert_eq!(client.call(&edit, 1).responses[0].error_code, 0);
            assert_eq!(client.config_value((TOPIC, &name), "retention.ms"), "5000");
            assert_eq!(try_create(&mut client, "via-1").error_code, ErrorCode::TopicAlreadyExists.code());
            producer_ids.push(client.init_producer().0);
        }
        assert!(producer_ids[0] != producer_ids[1] && !producer_ids[..2].contains(&producer_ids[2]));
        await_topics(&cluster, &["via-1", "via-2", "via-3"]);
        let cluster_ids = [1, 2, 3].map(|id| cluster.client(id).metadata(&[]).cluster_id);
        assert!(cluster_ids.iter().all(|id| *id == cluster_ids[0]));
    }
}

#[test]
fn three_combined_nodes_survive_the_loss_of_the_active_controller() {
    let mut cluster = Cluster::combined(3).started();
    assert_eq!(cluster.voters(), [1, 2, 3]);
    let killed = cluster.active_controller();
    cluster.kill(killed);
    cluster.create_topic("after-kill", 1, 1, &[]);
    cluster.await_brokers();
    cluster.start(&[killed]);

    let paused = cluster.active_controller();
    cluster.pause(paused);
    cluster.create_topic("after-pause", 1, 1, &[]);
    cluster.await_brokers();
    cluster.resume(paused);
    cluster.await_brokers();
    await_topics(&cluster, &["after-kill", "after-pause"]);
}

#[test]
fn with_a_separate_controller_brokers_go_down_to_one() {
    let mut cluster = Cluster::separate(1, 3).started();
    cluster.stop(1);
    cluster.kill(2);
    cluster.await_brokers();
    let topic = cluster.create_topic("last", 1, 1, &[]);
    append(&cluster, &topic, 0, "a");
    cluster.start(&[1, 2]);
    cluster.await_brokers();
    await_topics(&cluster, &["last"]);
    assert_eq!(read(&cluster, &topic, 0), ["a"]);
}

#[test]
fn while_the_quorum_is_down_leaders_serve_and_admin_requests_fail() {
    let mut cluster = Cluster::separate(3, 1).set("broker.session.timeout.ms", LONG_SESSION_MS).started();
    let topic = cluster.create_topic("cities", 1, 1, &[]);
    let active = cluster.active_controller();
    let followers: Vec<_> = (FIRST_CONTROLLER..FIRST_CONTROLLER + 3).filter(|&id| id != active).collect();
    followers.iter().for_each(|&id| cluster.kill(id));

    let (mut client, mut other) = (cluster.client(1), cluster.client(1));
    cluster.node(1).wait_for_log("no controller is active");
    let describing = other.send(&describe_quorum(), 2);
    let refused = try_create(&mut client, "never");
    assert_eq!(refused.error_code, ErrorCode::RequestTimedOut.code());
    assert!(refused.error_message.unwrap().contains("majority of the controllers"));
    assert_eq!(other.receive(describing).error_code, ErrorCode::RequestTimedOut.code());
    client.init_producer();
    client.append(&topic, 0, batch(&["a"]));
    assert_eq!(values(&client.read_all(&topic, 0)), ["a"]);

    cluster.start(&followers[..1]);
    cluster.create_topic("again", 1, 1, &[]);
    assert_eq!(cluster.partition(&topic, 0).leader_epoch, 0);
}

#[test]
fn a_stopping_node_hands_over_first() {
    // With these, only a hand-over can move a leadership within the test's patience.
    let cluster = Cluster::combined(3).set("broker.session.timeout.ms", LONG_SESSION_MS);
    let mut cluster = cluster.set("controller.quorum.fetch.timeout.ms", LONG_SESSION_MS).started();
    let topic = cluster.create_topic("months", 3, 3, &[]);
    let active = cluster.active_controller();
    cluster.stop(active);
    let log = cluster.node(active).log();
    assert!(!log.contains("without a hand-over"), "{log}");
    assert!(log.split_once("stopping").unwrap().1.contains("is the active controller"), "{log}");
    for id in cluster.running_brokers() {
        let partitions = cluster.client(id).metadata(&[&topic.name]).topics.remove(0).partitions;
        assert!(
            partitions.iter().all(|it| cluster.running_brokers().contains(&it.leader_id.0)),
            "{partitions:?}"
        );
    }
    let clean_mark = cluster.node(active).data_dir().join("millrace.clean");
    assert!(clean_mark.exists());
    cluster.start(&[active]);
    assert!(!clean_mark.exists());
}

#[test]
fn a_whole_cluster_stops_and_comes_back() {
    let mut cluster = Cluster::combined(3).started();
    let topic = cluster.create_topic("cars", 3, 1, &[]);
    (0..3).for_each(|partition| append(&cluster, &topic, partition, "a"));
    (1..=3).for_each(|id| cluster.stop(id));
    cluster.node_mut(3).launch();
    cluster.node(3).wait_for_log("waiting for an active controller");
    assert!(Client::try_connect(&cluster.address(3)).is_err(), "a client must be free to try another broker");
    cluster.stop(3);
    cluster.start(&[1, 2, 3]);
    (0..3).for_each(|partition| assert_eq!(read(&cluster, &topic, partition), ["a"]));
}

#[test]
fn a_paused_controller_fences_nobody_when_it_wakes() {
    let mut cluster = Cluster::separate(1, 2).set("broker.session.timeout.ms", 4_000).started();
    cluster.pause(FIRST_CONTROLLER);
    // It is refused after longer than a session.
    assert_eq!(try_create(&mut cluster.client(1), "late").error_code, ErrorCode::RequestTimedOut.code());
    let before = cluster.node(FIRST_CONTROLLER).log();
    cluster.resume(FIRST_CONTROLLER);
    cluster.create_topic("cities", 2, 1, &[]);
    assert_eq!(cluster.node(FIRST_CONTROLLER).log(), before);
}

#[test]
fn nodes_that_were_away_catch_up_from_a_snapshot() {
    let mut cluster = Cluster::separate(3, 2).set("broker.session.timeout.ms", LONG_SESSION_MS).started();
    let active = cluster.active_controller();
    let away = if active == FIRST_CONTROLLER { active + 1 } else { FIRST_CONTROLLER };
    cluster.kill(away);
    cluster.pause(2);
    cluster.create_topic("big", 1, 1, &[]);
    let replicas = |round: i32| vec![format!("{round}:1"); 7_000].join(",");
    let mut client = cluster.client(1);
    for round in 0..80 {
        let value = replicas(round % 10);
        let edit = configs::edit(
            (TOPIC, "big"),
            &[
                (SET, "leader.replication.throttled.replicas", &value),
                (SET, "follower.replication.throttled.replicas", &value),
            ],
        );
        wait_until("the change", || client.call(&edit, 1).responses[0].error_code == 0);
    }
    cluster.create_topic("last", 1, 1, &[]);
    cluster.resume(2);
    cluster.start(&[away]);
    await_topics(&cluster, &["big", "last"]);
    let quorum = wait_for("all to catch up", || {
        let quorum = cluster.quorum();
        let mut all = quorum.current_voters.iter().chain(&quorum.observers);
        all.all(|it| it.log_end_offset == quorum.high_watermark).then_some(quorum)
    });
    assert_eq!(Vec::from_iter(quorum.observers.iter().map(|it| it.replica_id.0)), [1, 2]);
    let snapshot = cluster.node(away).data_dir().join("millrace-metadata/snapshot");
    assert!(snapshot.exists());
    cluster.kill(away);
    cluster.start(&[away]);
}

#[test]
fn a_single_replica_for_offsets_gets_a_warning_once_there_is_a_cluster() {
    const WARNING: &str = "offsets.topic.replication.factor=1 in a cluster";
    let mut cluster = Cluster::separate(1, 2).set("offsets.topic.replication.factor", 1);
    cluster.start(&[FIRST_CONTROLLER, 1]);
    assert!(!cluster.node(1).log().contains(WARNING));
    cluster.start(&[2]);
    cluster.node(1).wait_for_log(WARNING);
}
