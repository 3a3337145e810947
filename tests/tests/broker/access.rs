//! Keeping ACLs, SCRAM users and quotas.

use std::path::Path;

use millrace_tests::access::{allow_reading, alter_quota, delete_acls_of, delete_password, set_password};
use millrace_tests::cluster::Cluster;
use millrace_tests::{Broker, Client, ErrorCode, wait_until};

const ALL: [&str; 3] = ["User:alice on t", "alice by 1", "alice has producer_byte_rate=1024"];

fn grant(client: &mut Client) {
    assert_eq!(client.call(&allow_reading("User:alice", "t"), 3).results[0].error_code, 0);
    assert_eq!(client.call(&set_password("alice", "secret"), 0).results[0].error_code, 0);
    client.set_quota(("user", Some("alice")), "producer_byte_rate", Some(1024.0));
}

#[test]
fn they_survive_a_crash() {
    let mut broker = Broker::setup().lenient_authorizer().start();
    grant(&mut broker.client());
    broker.kill();
    broker.restart();
    assert_eq!(broker.client().all_access(), ALL);
}

#[test]
fn the_first_stored_form_opens() {
    let mut broker = Broker::setup().lenient_authorizer().stopped();
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/access-v1");
    let copied = std::process::Command::new("cp").arg("-RT").arg(fixture).arg(broker.data_dir()).status();
    assert!(copied.unwrap().success());
    broker.restart();
    assert_eq!(broker.client().all_access(), ALL);
}

#[test]
fn any_broker_of_a_cluster_takes_a_change_and_all_learn_of_it() {
    let cluster = Cluster::separate(1, 2)
        .set("authorizer.class.name", "org.apache.kafka.metadata.authorizer.StandardAuthorizer")
        .set("super.users", "User:ANONYMOUS")
        .started();
    let brokers = cluster.running_brokers();
    let (mut one, mut other) = (cluster.client(brokers[0]), cluster.client(brokers[1]));
    grant(&mut one);
    wait_until("the other broker to know", || other.all_access() == ALL);
    for _ in 0..20 {
        one.call(&allow_reading("User:bob", "t"), 3);
        let removed = other.call(&delete_acls_of("User:bob"), 3).filter_results.remove(0);
        assert_eq!((removed.error_code, removed.matching_acls.len()), (0, 1));
    }
}

#[test]
fn bad_changes_are_refused_and_leave_nothing() {
    let broker = Broker::setup().lenient_authorizer().start();
    let mut client = broker.client();
    let long = "x".repeat(2000);
    for (principal, topic, cause) in
        [("alice", "t", "User:NAME"), ("User:a", "", "empty"), ("User:a", &long, "1024")]
    {
        let result = client.call(&allow_reading(principal, topic), 3).results.remove(0);
        assert_eq!(result.error_code, ErrorCode::InvalidRequest.code());
        assert!(result.error_message.unwrap().contains(cause));
    }
    for value in [f64::NAN, f64::INFINITY, 0.0, -1.0, 0.5, 1e19] {
        let result = client.call(&alter_quota(("user", None), "consumer_byte_rate", Some(value)), 1);
        assert_eq!(result.entries[0].error_code, ErrorCode::InvalidRequest.code(), "{value}");
    }
    let mut half_bad = set_password("a", "secret");
    let weak = half_bad.upsertions[0].clone().with_mechanism(2).with_salted_password(vec![0; 64].into());
    half_bad.upsertions.push(weak.with_iterations(1));
    assert_eq!(client.call(&half_bad, 0).results[0].error_code, ErrorCode::UnacceptableCredential.code());
    assert_eq!(client.all_access(), [""; 0]);
}

#[test]
fn the_first_user_is_made_only_while_there_is_no_other() {
    let setup = || Broker::setup().set("sasl.scram.first.user", "admin");
    assert!(setup().refusal().log.contains("set sasl.scram.first.password too"));
    let mut broker = setup().set("sasl.scram.first.password", "hunter2").start();
    assert_eq!(broker.client().all_access(), ["admin by 1", "admin by 2"]);
    broker.client().call(&delete_password("admin"), 0);
    broker.stop();
    broker.restart();
    assert_eq!(broker.client().all_access(), ["admin by 2"]);
    assert!(!broker.log().contains("hunter2"));
}
