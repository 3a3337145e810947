//! A client can't pose as a broker, with ACLs or without, and real brokers still reach each other.

use kafka_protocol::messages::AddPartitionsToTxnRequest;
use kafka_protocol::messages::fetch_request::ReplicaState;
use millrace_state::access::{Operation, ResourceType};
use millrace_tests::cluster::{Cluster, Port};
use millrace_tests::markers::{ABORT, COMMIT, marker};
use millrace_tests::requests::{self, LATEST};
use millrace_tests::sasl::plain_jaas;
use millrace_tests::transactions::{Flow, Transactor};
use millrace_tests::{Client, ErrorCode, Topic, text, wait_until};

use super::topic_cases::end_of_epoch;
use super::{AUTHORIZER, Guarded, USERS, acl, log_in};

/// Whether the requests that only brokers send pass. They must agree.
#[track_caller]
fn passes_for_broker(client: &mut Client, topic: &Topic) -> bool {
    let (fetch, replica) =
        (requests::fetch(topic, [(0, 0)]), ReplicaState::default().with_replica_id(9.into()));
    let as_replica = requests::list_offsets(topic, 0, LATEST).with_replica_id(9.into());
    let on_topic = [
        client.call(&fetch.clone().with_replica_id(9.into()), 12).responses[0].partitions[0].error_code,
        client.call(&fetch.clone().with_replica_id((-2).into()), 12).responses[0].partitions[0].error_code,
        client.call(&fetch.with_replica_state(replica), 15).responses[0].partitions[0].error_code,
        client.call(&as_replica, 7).topics[0].partitions[0].error_code,
        client.call(&end_of_epoch(topic).with_replica_id(9.into()), 4).topics[0].partitions[0].error_code,
    ];
    let on_cluster = [
        client.write_marker(marker(topic, &[0], (7, 3), ABORT), None)[0],
        client.call(&AddPartitionsToTxnRequest::default(), 4).error_code,
    ];
    let on_topic = on_topic.map(|code| code != ErrorCode::TopicAuthorizationFailed.code());
    let on_cluster = on_cluster.map(|code| code != ErrorCode::ClusterAuthorizationFailed.code());
    assert_eq!((on_topic, on_cluster), ([on_topic[0]; 5], [on_topic[0]; 2]));
    on_topic[0]
}

#[test]
fn it_takes_cluster_action_to_act_as_a_broker() {
    let mut guarded = Guarded::start();
    let (topic, mut alice) = (guarded.admin.create_topic("orders", 1, &[]), guarded.alice());
    guarded.grant(Operation::All, ResourceType::Topic, "*");
    guarded.grant(Operation::All, ResourceType::TransactionalId, "*");
    assert!(!passes_for_broker(&mut alice, &topic));
    assert_eq!(guarded.admin.offset(&topic, 0, LATEST), 0);
    guarded.revoke_all();
    guarded.grant(Operation::ClusterAction, ResourceType::Cluster, "");
    assert!(passes_for_broker(&mut alice, &topic));
}

#[test]
fn where_no_acl_has_a_say_the_listener_decides() {
    for (key, value) in [(AUTHORIZER.0, ""), ("allow.everyone.if.no.acl.found", "true")] {
        let mut guarded = Guarded::with(|setup| setup.set(key, value).set("super.users", "User:broker"));
        let topic = guarded.admin.create_topic("orders", 1, &[]);
        assert!(passes_for_broker(&mut guarded.admin, &topic), "on the inter-broker listener");
        assert!(passes_for_broker(&mut log_in(&guarded.for_users, "broker"), &topic), "as a super user");
        assert!(!passes_for_broker(&mut guarded.alice(), &topic));
        guarded.broker.wait_for_log("on SASL_PLAINTEXT, which is no inter-broker listener");
        if key != AUTHORIZER.0 {
            guarded.add(acl(Operation::Describe, ResourceType::Cluster, "").with_principal(text("User:bob")));
            assert!(!passes_for_broker(&mut guarded.admin, &topic), "once the cluster has an ACL");
        }
    }
}

#[test]
fn a_rolling_restart_moves_brokers_to_another_listener_and_closes_the_old_one() {
    let mut cluster = Cluster::separate(1, 2);
    let ports = [Port::reserve(), Port::reserve()];
    for (id, port) in (1..).zip(&ports) {
        let listeners = format!("PLAINTEXT://{},SASL_PLAINTEXT://{}", cluster.address(id), port.address);
        let node = cluster.node_mut(id);
        node.set("listeners", listeners);
        node.set(
            "listener.security.protocol.map",
            "CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SASL_PLAINTEXT:SASL_PLAINTEXT",
        );
        node.set("sasl.enabled.mechanisms", "PLAIN");
        node.set("sasl.mechanism.inter.broker.protocol", "PLAIN");
        node.set("transaction.state.log.num.partitions", 1);
        node.set(USERS, plain_jaas(&["broker"]));
    }
    let mut cluster = cluster.started();
    let topic = cluster.create_topic("orders", 2, 2, &[("min.insync.replicas", "2")]);
    for id in [1, 2] {
        cluster.stop(id);
        cluster.node_mut(id).set("inter.broker.listener.name", "SASL_PLAINTEXT");
        cluster.start(&[id]);
        cluster.await_brokers();
        // It ends only if each broker takes the other's fetches, additions and markers.
        let mut transactor = Transactor::start(&cluster.bootstrap_servers(), "id", Flow::Newer);
        (0..2).for_each(|partition| transactor.send(&topic, partition, "value").unwrap());
        transactor.end(COMMIT).unwrap();
        transactor.await_state("CompleteCommit");
        wait_until("both replicas to be in sync", || {
            (0..2).all(|partition| cluster.partition(&topic, partition).isr_nodes.len() == 2)
        });
    }
    let additions = AddPartitionsToTxnRequest::default();
    for id in [1, 2] {
        wait_until("the old listener to be for clients", || {
            cluster.client(id).call(&additions, 4).error_code == ErrorCode::ClusterAuthorizationFailed.code()
        });
    }
}
