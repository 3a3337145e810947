//! No format step, yet one cluster is founded once, and no lost folder makes it forget.

use std::fs;

use millrace_tests::cluster::{Cluster, FIRST_CONTROLLER, Port, Role};
use millrace_tests::records::{batch, values};
use millrace_tests::{Broker, wait_until};

use crate::quorum::{append, await_topics, read};

fn is_stamped(cluster: &Cluster, id: i32) -> bool {
    cluster.node(id).data_dir().join("millrace.id").exists()
}

fn errors(log: &str) -> Vec<&str> {
    log.lines().filter(|line| line.contains("ERROR")).collect()
}

#[test]
fn a_first_start_waits_for_every_voter() {
    let mut cluster = Cluster::combined(3);
    cluster.node_mut(1).launch();
    cluster.node_mut(2).launch();
    cluster.node(1).wait_for_log(&format!("{} cannot be reached", cluster.controller_address(3)));
    assert!(!is_stamped(&cluster, 1) && !is_stamped(&cluster, 2));
    cluster.start(&[3]);
    cluster.node_mut(1).await_start();
    assert_eq!(cluster.voters(), [1, 2, 3]);
}

#[test]
fn bootstrap_servers_found_a_cluster_as_voters_do() {
    let cluster = Cluster::combined(3);
    let servers = [1, 2, 3].map(|id| cluster.controller_address(id)).join(",");
    let cluster =
        cluster.set("controller.quorum.voters", "").set("controller.quorum.bootstrap.servers", servers);
    assert_eq!(cluster.started().voters(), [1, 2, 3]);
}

#[test]
fn each_controller_in_turn_can_be_wiped() {
    let mut cluster = Cluster::combined(3).started();
    cluster.create_topic("kept", 1, 3, &[]);
    let directories = |cluster: &Cluster| {
        Vec::from_iter(cluster.quorum().current_voters.iter().map(|it| it.replica_directory_id))
    };
    let before = directories(&cluster);
    for id in 1..=3 {
        cluster.wipe(id);
        cluster.start(&[id]);
        assert_eq!(cluster.voters(), [1, 2, 3]);
    }
    assert!(directories(&cluster).iter().all(|id| !before.contains(id)));
    await_topics(&cluster, &["kept"]);
    wait_until("the former selves to be forgotten", || cluster.quorum().observers.is_empty());
}

#[test]
fn two_wiped_controllers_of_three_wait_until_the_third_takes_over() {
    let [first, second, third] = [0, 1, 2].map(|nth| FIRST_CONTROLLER + nth);
    let mut cluster = Cluster::separate(3, 1).started();
    let topic = cluster.create_topic("kept", 1, 1, &[]);
    append(&cluster, &topic, 0, "a");
    cluster.stop(1);
    cluster.add(2, Role::Broker).restart();
    wait_until("all controllers to have everything", || {
        let quorum = cluster.quorum();
        quorum.current_voters.iter().all(|it| it.log_end_offset == quorum.high_watermark)
    });
    cluster.kill(2);
    cluster.kill(third);
    for id in [first, second] {
        cluster.wipe(id);
    }
    for id in [first, second] {
        cluster.node_mut(id).launch();
    }
    cluster.node(first).wait_for_log("waiting to join");
    cluster.start(&[third]);
    cluster.node_mut(first).launch();
    cluster
        .node(first)
        .wait_for_log(&format!("{} runs, and is not active", cluster.controller_address(third)));
    assert!(!is_stamped(&cluster, first) && !is_stamped(&cluster, second));

    let consent = cluster.node(third).data_dir().join("millrace-metadata/take-over");
    fs::write(&consent, "").unwrap();
    cluster.start(&[third, 1]);
    assert!(!consent.exists());
    wait_until("three voters", || cluster.voters() == [first, second, third]);
    assert_eq!(read(&cluster, &topic, 0), ["a"]);
}

#[test]
fn wiped_controllers_found_nothing_while_a_broker_remembers() {
    let mut cluster = Cluster::separate(2, 1).set("controller.quorum.fetch.timeout.ms", 60_000).started();
    let [first, second] = [FIRST_CONTROLLER, FIRST_CONTROLLER + 1];
    cluster.wipe(first);
    cluster.wipe(second);
    for id in [first, second] {
        cluster.node_mut(id).launch();
        cluster.node(id).wait_for_log("waiting to join the cluster that node 1 belongs to");
    }
    assert!(!is_stamped(&cluster, first) && !is_stamped(&cluster, second));
}

#[test]
fn brokers_keep_their_data_from_a_wiped_sole_controller() {
    let mut cluster = Cluster::separate(1, 1).started();
    let topic = cluster.create_topic("kept", 1, 1, &[]);
    append(&cluster, &topic, 0, "a");
    cluster.stop(FIRST_CONTROLLER);
    let data = cluster.node(FIRST_CONTROLLER).data_dir();
    let backup = cluster.node(FIRST_CONTROLLER).home().join("backup");
    fs::rename(&data, &backup).unwrap();
    // Even the folder's identity must not make an empty log pass for the cluster's.
    fs::create_dir(&data).unwrap();
    fs::copy(backup.join("millrace.id"), data.join("millrace.id")).unwrap();
    cluster.start(&[FIRST_CONTROLLER]);

    cluster.node(1).wait_for_log("belongs to another cluster");
    cluster.client(1).append(&topic, 0, batch(&["b"]));
    cluster.stop(1);
    let log = cluster.node_mut(1).refusal().log;
    assert!(
        matches!(errors(&log)[..], [only] if only.contains("If that controller has lost its folder, restore it")),
        "{log}"
    );

    cluster.wipe(FIRST_CONTROLLER);
    fs::rename(&backup, &data).unwrap();
    cluster.start(&[FIRST_CONTROLLER, 1]);
    assert_eq!(read(&cluster, &topic, 0), ["a", "b"]);
}

#[test]
fn a_node_with_another_clusters_data_is_refused() {
    let cluster = Cluster::combined(1).set("controller.quorum.fetch.timeout.ms", 60_000).started();
    let mut stray = Broker::setup().set("node.id", 2).start();
    let topic = stray.client().create_topic("own", 1, &[]);
    stray.client().append(&topic, 0, batch(&["a"]));
    stray.stop();
    let port = Port::reserve();
    let voters = format!("1@{},2@{}", cluster.controller_address(1), port.address);
    stray.set("listeners", format!("PLAINTEXT://127.0.0.1:0,CONTROLLER://{}", port.address));
    stray.set("controller.listener.names", "CONTROLLER");
    stray.set("controller.quorum.voters", voters);
    stray.set("controller.quorum.fetch.timeout.ms", 60_000);
    let log = stray.refusal().log;
    assert!(
        matches!(errors(&log)[..], [only] if only.contains("Correct controller.quorum.voters or log.dirs")),
        "{log}"
    );
    assert_eq!((cluster.voters(), cluster.any_client().live_brokers()), (vec![1], vec![1]));

    stray.set("controller.quorum.voters", "");
    stray.restart();
    assert_eq!(values(&stray.client().read_all(&topic, 0)), ["a"]);
}

#[test]
fn a_duplicate_id_is_refused_and_another_id_cures_it() {
    let mut cluster = Cluster::combined(2).set("broker.session.timeout.ms", 4_000);
    cluster.add(3, Role::Broker);
    let cluster = cluster.started();
    cluster.create_topic("cars", 3, 1, &[]);
    let cases = [(1, Role::Both), (2, Role::Both), (3, Role::Both), (3, Role::Broker)];
    let twins = cases.map(|(id, role)| {
        let ports = [Port::reserve(), Port::reserve()];
        let mut twin = cluster.setup(id, role, &ports[0], &ports[1]).stopped();
        twin.launch();
        (id, twin, ports)
    });
    for (id, mut twin, _ports) in twins {
        let log = twin.await_exit().log;
        let cause = format!("node id {id} is taken by the node that runs at 127.0.0.1:");
        assert!(matches!(errors(&log)[..], [only] if only.contains(&cause)), "{log}");
        assert!(!twin.data_dir().join("millrace.id").exists(), "the folder would refuse another id");
    }
    assert_eq!(cluster.voters(), [1, 2]);
    cluster.await_brokers();
}

#[test]
fn a_copy_of_a_running_nodes_folder_is_refused() {
    let mut cluster = Cluster::combined(1).set("broker.session.timeout.ms", 4_000).started();
    cluster.add(2, Role::Broker).restart();
    for (id, role) in [(2, Role::Broker), (1, Role::Both)] {
        let ports = [Port::reserve(), Port::reserve()];
        let mut copy = cluster.setup(id, role, &ports[0], &ports[1]).stopped();
        let mut cp = std::process::Command::new("cp");
        assert!(
            cp.arg("-r").arg(cluster.node(id).data_dir()).arg(copy.data_dir()).status().unwrap().success()
        );
        copy.launch();
        let log = copy.await_exit().log;
        assert!(log.contains(&format!("node id {id} is taken")), "{log}");
    }
    cluster.create_topic("cities", 2, 2, &[]);
    assert_eq!(cluster.client(2).live_brokers(), [1, 2]);
}

#[test]
fn a_wiped_broker_needs_consent_only_for_partitions_without_another_replica() {
    let mut cluster = Cluster::separate(1, 1).started();
    let topic = cluster.create_topic("cars", 1, 1, &[]);
    append(&cluster, &topic, 0, "a");
    cluster.wipe(1);
    let log = cluster.node_mut(1).refusal().log;
    let consent = log.split_once("create the empty file \"").expect(&log).1.split_once('"').unwrap().0;
    fs::write(consent, "").unwrap();
    cluster.start(&[1]);
    assert_eq!(read(&cluster, &topic, 0), [""; 0]);
}
