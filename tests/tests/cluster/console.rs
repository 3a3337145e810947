//! One broker's JSON API serves the whole cluster, and lends nobody the brokers' own rights.

use millrace_state::access::{Operation, ResourceType};
use millrace_tests::api::{allow_alice, column};
use millrace_tests::cluster::Port;
use millrace_tests::groups::Seat;
use millrace_tests::sasl::plain_jaas;
use millrace_tests::{wait_for, wait_until};
use serde_json::json;

use crate::replicas::steady;

#[test]
fn any_broker_serves_any_partition_and_group_within_the_users_rights() {
    let mut cluster = steady(3)
        .set("http.listener", "127.0.0.1:0")
        .set("authorizer.class.name", "org.apache.kafka.metadata.authorizer.StandardAuthorizer")
        .set("super.users", "User:ANONYMOUS;User:admin")
        .set("offsets.topic.num.partitions", 1);
    let ports = [(); 3].map(|()| Port::reserve());
    for (id, port) in (1..).zip(&ports) {
        let listeners = format!("PLAINTEXT://{},SASL_PLAINTEXT://{}", cluster.address(id), port.address);
        let node = cluster.node_mut(id);
        node.set("listeners", listeners);
        node.set(
            "listener.security.protocol.map",
            "CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SASL_PLAINTEXT:SASL_PLAINTEXT",
        );
        node.set("sasl.enabled.mechanisms", "PLAIN");
        node.set("listener.name.sasl_plaintext.plain.sasl.jaas.config", plain_jaas(&["admin", "alice"]));
    }
    let mut cluster = cluster.started();
    let topic = cluster.create_topic("t", 3, 3, &[]);
    cluster.create_topic("hidden", 1, 1, &[]);
    for id in 1..=3 {
        cluster.client(id).await_coordinators();
    }
    for (group, name) in [("g", "t"), ("g", "hidden"), ("hidden", "t")] {
        let commit = Seat::outside(group).commit(name, 0, 1);
        wait_until("the commit", || (1..=3).any(|id| cluster.client(id).commit(&commit) == 0));
    }
    let user = |id, name| cluster.node(id).api().as_user(name);
    for id in 1..=3 {
        wait_until("the group to be known", || user(id, "admin").ask("groups/g").status == 200);
        let alice = user(id, "alice");
        for partition in 0..3 {
            let path = format!("topics/t/records?partition={partition}");
            assert_eq!(user(id, "admin").post(&path, id.to_string())["offset"], id - 1);
            alice.send("POST", &path, "v").assert_refused(403, "TOPIC_AUTHORIZATION_FAILED");
            alice.ask(&path).assert_refused(403, "TOPIC_AUTHORIZATION_FAILED");
        }
        alice.ask("groups/g").assert_refused(403, "GROUP_AUTHORIZATION_FAILED");
        assert_eq!(alice.get("groups")["total"], 0);
        user(id, "admin")
            .send("POST", "topics/__consumer_offsets/records?key=k", "")
            .assert_refused(400, "internal");
    }

    for (kind, name) in [(ResourceType::Topic, "t"), (ResourceType::Group, "g")] {
        cluster.client(1).call(&allow_alice(Operation::Read.code(), kind.code(), name), 3);
    }
    for id in 1..=3 {
        let alice = user(id, "alice");
        let group = wait_for("the ACLs", || Some(alice.ask("groups/g")).filter(|it| it.status == 200)).json();
        assert_eq!((&group["topics"], &group["lag"]), (&json!(["t"]), &json!(2)));
        assert_eq!(column(&alice.get("groups")["groups"], "id"), json!(["g"]));
        assert_eq!(alice.get("topics/t/records")["cursor"], "0:3,1:3,2:3");
    }

    let admin = user(1, "admin");
    cluster.stop(3);
    wait_until("the stop to show", || admin.get("cluster")["brokers"][2]["state"] == "down");
    assert_eq!(admin.get("topics/t")["under_replicated_partitions"], 3);
    let read = wait_for("new leaders", || Some(admin.ask("topics/t/records")).filter(|it| it.status == 200));
    assert_eq!(read.json()["records"].as_array().unwrap().len(), 9);
    assert_eq!(cluster.client(cluster.leader(&topic, 2)).read_all(&topic, 2).len(), 3);
}
