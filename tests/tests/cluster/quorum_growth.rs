//! Growing a lone node into a cluster, and adding, moving and removing controllers.

use kafka_protocol::messages::RemoveRaftVoterRequest;
use millrace_tests::cluster::{Cluster, FIRST_CONTROLLER, Port, Role};
use millrace_tests::records::{batch, values};
use millrace_tests::{ErrorCode, wait_until};

use crate::quorum::{LONG_SESSION_MS, await_topics};

fn remove_voter(cluster: &Cluster, id: i32) -> Option<ErrorCode> {
    let voter = cluster.quorum().current_voters.into_iter().find(|it| it.replica_id.0 == id).unwrap();
    let request = RemoveRaftVoterRequest::default().with_cluster_id(None).with_voter_id(id);
    let response = cluster.any_client().call(&request.with_voter_directory_id(voter.replica_directory_id), 0);
    ErrorCode::try_from_code(response.error_code)
}

#[test]
fn a_lone_node_grows_while_it_serves() {
    let mut cluster = Cluster::combined(1).set("broker.session.timeout.ms", LONG_SESSION_MS).started();
    let mut client = cluster.client(1);
    let topic = client.create_topic("cities", 1, &[]);
    for id in 2..=3 {
        client.append(&topic, 0, batch(&["a"]));
        cluster.add(id, Role::Both).restart();
    }
    client.append(&topic, 0, batch(&["b"]));
    assert_eq!(values(&client.read_all(&topic, 0)), ["a", "a", "b"]);
    assert_eq!((cluster.voters(), cluster.partition(&topic, 0).leader_epoch), (vec![1, 2, 3], 0));
    cluster.node(1).wait_for_log("list all controllers in controller.quorum.voters and set node.id");

    cluster.kill(1);
    cluster.create_topic("without-the-first", 1, 1, &[]);
    await_topics(&cluster, &["cities"]);

    // Its file still names only itself, so without its folder it founds another cluster.
    cluster.wipe(1);
    cluster.node_mut(1).launch();
    let exit = cluster.node_mut(1).await_exit();
    assert!(exit.log.contains("counts it as a controller of cluster"), "{}", exit.log);
}

#[test]
fn a_node_without_a_controller_listener_needs_one_restart_to_grow() {
    let mut cluster = Cluster::combined(1);
    let without = format!("PLAINTEXT://{}", cluster.address(1));
    let with = format!("{without},CONTROLLER://{}", cluster.controller_address(1));
    cluster.node_mut(1).set("listeners", &without);
    let mut cluster = cluster.started();
    cluster.create_topic("cities", 1, 1, &[]);
    assert!(std::net::TcpStream::connect(cluster.controller_address(1)).is_err());

    cluster.node_mut(1).set("listeners", with);
    cluster.start(&[1]);
    cluster.add(2, Role::Both).restart();
    assert_eq!(cluster.voters(), [1, 2]);
    await_topics(&cluster, &["cities"]);

    cluster.node_mut(1).set("listeners", without);
    assert!(cluster.node_mut(1).refusal().log.contains("this node has no controller listener"));
}

#[test]
fn a_sole_controller_is_replaced_under_a_running_broker() {
    let (old, new) = (FIRST_CONTROLLER, FIRST_CONTROLLER + 1);
    let mut cluster = Cluster::separate(1, 1).started();
    cluster.create_topic("cities", 1, 1, &[]);
    cluster.add(new, Role::Controller).restart();
    assert_eq!(remove_voter(&cluster, old), None);
    cluster.create_topic("meanwhile", 1, 1, &[]);
    assert_eq!((cluster.voters(), cluster.active_controller()), (vec![new], new));
    cluster.stop(old);
    cluster.create_topic("afterwards", 1, 1, &[]);
    await_topics(&cluster, &["cities", "meanwhile"]);

    cluster.start(&[old]);
    wait_until("a restarted controller to vote again", || cluster.voters() == [old, new]);
}

#[test]
fn a_voter_is_removed_only_if_a_majority_is_left_running() {
    let mut cluster = Cluster::combined(3).started();
    cluster.kill(3);
    cluster.await_brokers();
    assert_eq!(remove_voter(&cluster, 2), Some(ErrorCode::InvalidRequest));
    assert_eq!(remove_voter(&cluster, 3), None);
    assert_eq!(cluster.voters(), [1, 2]);
}

#[test]
fn all_controllers_can_move_at_once() {
    let mut cluster = Cluster::combined(2).started();
    cluster.create_topic("cities", 1, 1, &[]);
    let ports = [Port::reserve(), Port::reserve()];
    for (id, port) in (1..).zip(&ports) {
        cluster.kill(id);
        let listeners = format!("PLAINTEXT://{},CONTROLLER://{}", cluster.address(id), port.address);
        cluster.node_mut(id).set("listeners", listeners);
    }
    let cluster = cluster
        .set("controller.quorum.voters", format!("1@{},2@{}", ports[0].address, ports[1].address))
        .started();
    await_topics(&cluster, &["cities"]);
    wait_until("the new addresses to be stored", || {
        let nodes = cluster.any_client().call(&millrace_tests::cluster::describe_quorum(), 2).nodes;
        nodes.iter().map(|node| node.listeners[0].port).eq(ports.iter().map(|port| port.address.port()))
    });
}
