//! Logins, ACLs and secrets.

use millrace_state::access::{CLUSTER_NAME, Operation, ResourceType};
use millrace_tests::access::{delete_acls_of, delete_password, set_password};
use millrace_tests::api::{allow_alice, column};
use millrace_tests::certificates::Authority;
use millrace_tests::groups::Seat;
use millrace_tests::http::get_securely;
use millrace_tests::records::batch;
use millrace_tests::{Broker, Client, Setup, wait_until};
use serde_json::json;

use super::with_http;

/// The method, the path, and the right that it takes.
const GUARDED: [(&str, &str, Operation, ResourceType, &str); 8] = [
    ("GET", "load", Operation::Describe, ResourceType::Cluster, CLUSTER_NAME),
    ("GET", "/metrics", Operation::Describe, ResourceType::Cluster, CLUSTER_NAME),
    ("GET", "topics/t", Operation::Describe, ResourceType::Topic, "t"),
    ("GET", "topics/t/records", Operation::Read, ResourceType::Topic, "t"),
    ("POST", "topics/t/records", Operation::Write, ResourceType::Topic, "t"),
    ("POST", "topics/t/batch", Operation::Write, ResourceType::Topic, "t"),
    ("GET", "groups/g", Operation::Describe, ResourceType::Group, "g"),
    ("GET", "group?id=g", Operation::Describe, ResourceType::Group, "g"),
];
const FOR_ANY_USER: [&str; 3] = ["cluster", "topics", "groups"];
const BODY: &str = r#"{"records": [{}]}"#;

fn guarded() -> Setup {
    with_http().plain_users(&["admin", "alice"]).lenient_authorizer().set("super.users", "User:admin")
}

/// The group `g` has read the topics `t` and `hidden`, and there is a group `hidden` too.
fn populated() -> (Broker, Client) {
    let broker = guarded().start();
    let mut admin = broker.client_as("admin");
    admin.await_coordinators();
    for (name, group) in [("t", "hidden"), ("hidden", "g")] {
        let topic = admin.create_topic(name, 1, &[("retention.ms", "-1")]);
        admin.append(&topic, 0, batch(&["value"]));
        assert_eq!(admin.commit(&Seat::outside(group).commit(name, 0, 0)), 0);
    }
    assert_eq!(admin.commit(&Seat::outside("g").commit("t", 0, 0)), 0);
    (broker, admin)
}

fn grant(admin: &mut Client, operation: Operation, kind: ResourceType, name: &str) {
    assert_eq!(admin.call(&allow_alice(operation.code(), kind.code(), name), 3).results[0].error_code, 0);
}

#[test]
fn every_route_takes_a_login_and_its_own_right() {
    let (broker, mut admin) = populated();
    let router = include_str!("../../../../broker/http/src/api/mod.rs");
    let handlers = router.matches("get(").count() + router.matches("post(").count();
    assert_eq!(handlers, GUARDED.len() - ["/metrics"].len() + FOR_ANY_USER.len(), "a route has no test");

    let (nobody, alice) = (broker.api(), broker.api().as_user("alice"));
    for path in FOR_ANY_USER.into_iter().chain(["/"]) {
        nobody.ask(path).assert_refused(401, "LOGIN_REQUIRED");
        assert_eq!(alice.ask(path).status, 200);
    }
    for (method, path, operation, kind, name) in GUARDED {
        let challenge = nobody.send(method, path, BODY);
        assert!(
            challenge.status == 401 && challenge.head.contains("www-authenticate: Basic"),
            "{challenge:?}"
        );
        if operation != Operation::Describe {
            let opposite = if operation == Operation::Read { Operation::Write } else { Operation::Read };
            grant(&mut admin, opposite, kind, name);
        }
        alice.send(method, path, BODY).assert_refused(403, "User:alice needs");
        grant(&mut admin, operation, kind, name);
        assert_eq!(alice.send(method, path, BODY).status, 200, "{method} {path}");
        admin.call(&delete_acls_of("User:alice"), 3);
    }
    assert_eq!(nobody.ask("/readyz").status, 200);
    alice.ask("topics/absent").assert_refused(403, "TOPIC_AUTHORIZATION_FAILED");
    grant(&mut admin, Operation::Write, ResourceType::Topic, "absent");
    alice.send("POST", "topics/absent/records", "").assert_refused(403, "may not create it");
}

#[test]
fn answers_hold_only_what_the_user_may_describe_and_no_secret() {
    let (broker, mut admin) = populated();
    grant(&mut admin, Operation::Describe, ResourceType::Topic, "t");
    grant(&mut admin, Operation::Describe, ResourceType::Group, "g");
    let alice = broker.api().as_user("alice");
    for path in FOR_ANY_USER.into_iter().chain(["topics/t", "groups/g"]) {
        assert!(!alice.get(path).to_string().contains("hidden"), "{path}");
    }
    assert_eq!(column(&alice.get("topics")["topics"], "name"), json!(["t"]));
    assert_eq!(column(&alice.get("groups")["groups"], "lag"), json!([1]));
    let (topic, cluster) = (alice.get("topics/t"), alice.get("cluster"));
    assert!(topic["configs"].is_null() && topic["size_bytes"].is_null(), "{topic}");
    assert!(cluster["topic_count"] == 1 && cluster["brokers"][0]["listeners"].is_null(), "{cluster}");

    let everything = broker.api().as_user("admin");
    for path in GUARDED.iter().filter(|it| it.0 == "GET").map(|it| it.1).chain(FOR_ANY_USER) {
        let reply = everything.ask(path);
        assert!(reply.status == 200 && !reply.body.contains("s3cret"), "{reply:?}");
    }
    broker
        .api()
        .with_login("typed-s3cret", "wrong-s3cret")
        .ask("cluster")
        .assert_refused(401, "LOGIN_FAILED");
    broker.wait_for_log("an HTTP login from 127.0.0.1 failed");
    assert!(!broker.log().contains("s3cret"));
}

#[test]
fn a_scram_password_holds_until_it_is_changed_and_guessing_is_slowed() {
    let broker = guarded().set("http.metrics.anonymous", true).start();
    let mut admin = broker.client_as("admin");
    let log_in = |password| broker.api().with_login("carol", password).ask("cluster");
    admin.call(&set_password("carol", "é:first"), 0);
    assert_eq!(log_in("é:first").success()["principal"], "User:carol");
    admin.call(&set_password("carol", "second"), 0);
    log_in("é:first").assert_refused(401, "LOGIN_FAILED");
    log_in("second").success();
    admin.call(&delete_password("carol"), 0);
    log_in("second").assert_refused(401, "LOGIN_FAILED");
    broker.api().with_header("Authorization: Basic !").ask("cluster").assert_refused(401, "USER:PASSWORD");
    broker.await_metrics(&[("millrace_failed_logins_total", 2)]);
    wait_until("a refusal to check more", || log_in("guess").status == 429);
}

#[test]
fn where_kafka_clients_need_a_certificate_so_does_http() {
    let authority = Authority::new();
    let broker = with_http()
        .set_all(authority.server("node").settings())
        .set("listeners", "SSL://127.0.0.1:0")
        .set("ssl.client.auth", "required")
        .set("http.listener", "https://127.0.0.1:0")
        .set("listener.name.http.ssl.client.auth", "requested")
        .start();
    let ask = |settings: Vec<_>, path| get_securely(&broker.http_address(), &settings, path, "").unwrap();
    assert_eq!(
        ask(authority.client("alice").settings(), "/api/v1/cluster").success()["principal"],
        "User:CN=alice"
    );
    for path in ["/api/v1/cluster", "/metrics"] {
        ask(authority.settings(), path).assert_refused(403, "LOGIN_REQUIRED");
    }
    assert_eq!(ask(authority.settings(), "/healthz").status, 200);
}
