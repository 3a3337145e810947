//! TLS, logins and authorization between nodes. Clients keep a plain listener.

use millrace_tests::access::{allow_reading, delete_acls_of, set_password};
use millrace_tests::certificates::Authority;
use millrace_tests::cluster::{Cluster, FIRST_CONTROLLER, Role};
use millrace_tests::records::batch;
use millrace_tests::sasl::{password_of, plain_jaas};
use millrace_tests::{Broker, wait_until};

use crate::replicas::*;

const AUTHORIZER: &str = "org.apache.kafka.metadata.authorizer.StandardAuthorizer";
const PLAIN_KEY: &str = "listener.name.controller.plain.sasl.jaas.config";
const SCRAM_KEY: &str = "listener.name.controller.scram-sha-256.sasl.jaas.config";

fn scram_jaas(user: &str, password: &str) -> String {
    format!(
        "org.apache.kafka.common.security.scram.ScramLoginModule required username=\"{user}\" password=\"{password}\";"
    )
}

fn protocols(protocol: &str) -> String {
    format!("PLAINTEXT:PLAINTEXT,NODES:{protocol},CONTROLLER:{protocol}")
}

/// Nodes log in as `node`, who is a super user, as are the clients.
fn guarded(cluster: Cluster, protocol: &str, mechanism: &str) -> Cluster {
    let jaas = match mechanism {
        "PLAIN" => plain_jaas(&["node", "guest"]),
        _ => scram_jaas("node", &password_of("node")),
    };
    let key = |listener| format!("listener.name.{listener}.{}.sasl.jaas.config", mechanism.to_lowercase());
    cluster
        .set("listener.security.protocol.map", protocols(protocol))
        .set("sasl.enabled.mechanisms", mechanism)
        .set("sasl.mechanism.controller.protocol", mechanism)
        .set("sasl.mechanism.inter.broker.protocol", mechanism)
        .set(&key("controller"), &jaas)
        .set(&key("nodes"), &jaas)
        .set("authorizer.class.name", AUTHORIZER)
        .set("super.users", "User:node;User:CN=node;User:ANONYMOUS")
}

fn with_certificates(cluster: Cluster, authority: &Authority) -> Cluster {
    let settings = authority.server("node").settings();
    settings.iter().fold(cluster, |cluster, (key, value)| cluster.set(key, value))
}

/// Three combined nodes form a quorum, copy a partition, and go on without its leader.
#[track_caller]
fn assert_works(mut cluster: Cluster) {
    for id in 1..=3 {
        let (clients, controller) = (cluster.address(id), cluster.controller_address(id));
        let node = cluster.node_mut(id);
        node.set("listeners", format!("PLAINTEXT://{clients},NODES://127.0.0.1:0,CONTROLLER://{controller}"));
        node.set("inter.broker.listener.name", "NODES");
    }
    let mut cluster = cluster.started();
    let topic = place(&cluster, &[1, 2, 3], &[("min.insync.replicas", "2")]);
    let large = "x".repeat(300_000);
    assert_eq!(produce(&cluster, 1, &topic, -1, batch(&[&large])), None);
    await_same_bytes(&cluster, &[1, 2, 3]);
    cluster.stop(1);
    assert_eq!(insist(&cluster, &topic, batch(&["b"])), 1);
    await_values(&cluster, cluster.leader(&topic, 0), &topic, &[&large, "b"]);
    assert!((1..=3).all(|id| !cluster.node(id).log().contains(&password_of("node"))));
}

#[test]
fn nodes_know_each_other_by_certificate() {
    let authority = Authority::new();
    let cluster = with_certificates(guarded(Cluster::combined(3), "SSL", "PLAIN"), &authority);
    assert_works(cluster.set("ssl.client.auth", "required"));
}

#[test]
fn nodes_log_in_with_plain() {
    assert_works(guarded(Cluster::combined(3), "SASL_PLAINTEXT", "PLAIN"));
}

#[test]
fn a_new_cluster_forms_with_scram_over_tls() {
    let authority = Authority::new();
    let cluster = with_certificates(guarded(Cluster::combined(3), "SASL_SSL", "SCRAM-SHA-256"), &authority);
    assert_works(
        cluster.set("sasl.scram.first.user", "node").set("sasl.scram.first.password", password_of("node")),
    );
}

/// Launches one more broker, which never gets in and says why.
#[track_caller]
fn assert_kept_out<'a>(
    cluster: &'a mut Cluster,
    id: i32,
    settings: &[(&str, &str)],
    why: &str,
) -> &'a Broker {
    let node = cluster.add(id, Role::Broker);
    settings.iter().for_each(|(key, value)| node.set(key, value));
    node.launch();
    node.wait_for_log(why);
    assert_eq!(cluster.client(1).live_brokers(), [1]);
    cluster.kill(id);
    cluster.node(FIRST_CONTROLLER)
}

#[test]
fn a_controller_keeps_out_a_node_that_does_not_prove_itself() {
    let mut cluster = guarded(Cluster::separate(1, 1), "SASL_PLAINTEXT", "SCRAM-SHA-256").started();
    assert_kept_out(&mut cluster, 2, &[(SCRAM_KEY, &scram_jaas("node", "wrong"))], "invalid credentials")
        .wait_for_log("its SCRAM-SHA-256 login failed");
    let plain = ("listener.security.protocol.map", &*protocols("PLAINTEXT"));
    assert_kept_out(&mut cluster, 3, &[plain], "does not speak").wait_for_log("before logging in");

    assert_eq!(cluster.client(1).call(&set_password("guest", "other"), 0).results[0].error_code, 0);
    assert_kept_out(
        &mut cluster,
        4,
        &[(SCRAM_KEY, &scram_jaas("guest", "other"))],
        "does not admit this node",
    )
    .wait_for_log("User:guest");
}

#[test]
fn leaving_resources_open_admits_no_client_to_the_controllers() {
    let mut cluster = guarded(Cluster::separate(1, 1), "SASL_PLAINTEXT", "SCRAM-SHA-256")
        .set("allow.everyone.if.no.acl.found", true)
        .set("super.users", "User:admin")
        .started();
    assert_eq!(cluster.client(1).call(&set_password("guest", "other"), 0).results[0].error_code, 0);
    assert_kept_out(
        &mut cluster,
        2,
        &[(SCRAM_KEY, &scram_jaas("guest", "other"))],
        "does not admit this node",
    );
}

#[test]
fn a_controller_keeps_out_a_certificate_of_another_authority_or_name() {
    let (authority, other) = (Authority::new(), Authority::new());
    let cluster = with_certificates(guarded(Cluster::separate(1, 1), "SSL", "PLAIN"), &authority);
    let mut cluster = cluster.set("ssl.client.auth", "required").started();
    for (id, identity, why) in [
        (2, other.server("node"), "cannot use the controller"),
        (3, authority.server("guest"), "does not admit"),
    ] {
        let store = ("ssl.keystore.location", identity.path.to_str().unwrap());
        assert_kept_out(&mut cluster, id, &[store], why);
    }
}

#[test]
fn a_node_that_logs_in_learns_that_the_controller_has_no_sasl() {
    let mut cluster = guarded(Cluster::separate(1, 1), "PLAINTEXT", "PLAIN").started();
    let sasl = ("listener.security.protocol.map", &*protocols("SASL_PLAINTEXT"));
    assert_kept_out(&mut cluster, 2, &[sasl], "may have no SASL");
}

#[test]
fn an_acl_admits_a_broker_until_it_is_deleted() {
    let mut cluster = guarded(Cluster::separate(1, 1), "SASL_PLAINTEXT", "PLAIN")
        .set("broker.session.timeout.ms", 3000)
        .started();
    let mut cluster_action = allow_reading("User:guest", "kafka-cluster");
    (cluster_action.creations[0].resource_type, cluster_action.creations[0].operation) = (4, 9);
    assert_eq!(cluster.client(1).call(&cluster_action, 3).results[0].error_code, 0);
    cluster.add(2, Role::Broker).set(PLAIN_KEY, plain_jaas(&["guest"]));
    cluster.start(&[2]);
    cluster.await_brokers();

    assert_eq!(
        cluster.client(1).call(&delete_acls_of("User:guest"), 3).filter_results[0].matching_acls.len(),
        1
    );
    cluster.node(2).wait_for_log("does not admit this node");
    wait_until("broker 2 to be fenced", || cluster.client(1).live_brokers() == [1]);
}
