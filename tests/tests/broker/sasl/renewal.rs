//! Logins that expire, and logging in again on the same connection (KIP-368).

use std::time::Duration;

use kafka_protocol::messages::{MetadataRequest, SaslAuthenticateRequest};
use millrace_security::sasl::Mechanism;
use millrace_tests::records::batch;
use millrace_tests::requests::{self, PRODUCE_VERSION};
use millrace_tests::sasl::password_of;
use millrace_tests::{ErrorCode, wait_until};

use super::{handshake, with_users};

const SESSION: &str = "connections.max.reauth.ms";

#[test]
fn an_expired_login_serves_nothing_but_a_new_one() {
    let broker = with_users().set(SESSION, 200).start();
    let (mut lapsed, mut renewing) = (broker.client_as("alice"), broker.client_as("alice"));
    assert!(lapsed.stays_silent(Duration::from_millis(250)));
    lapsed.send(&MetadataRequest::default(), 12);
    lapsed.expect_closed();
    broker.wait_for_log("its login is older than connections.max.reauth.ms");

    // On a busy machine, the new session too may be over before its first request.
    wait_until("a request within a renewed session", || {
        let answer = renewing.log_in(Mechanism::Plain, "alice", &password_of("alice")).unwrap();
        assert_eq!((answer.error_code, answer.session_lifetime_ms), (0, 200));
        let is_served = renewing.try_call(&MetadataRequest::default(), 12).is_ok();
        if !is_served {
            renewing = broker.client_as("alice");
            std::thread::sleep(Duration::from_millis(250));
        }
        is_served
    });
}

#[test]
fn a_new_login_keeps_its_place_behind_writes_in_flight() {
    let broker = with_users().set(SESSION, 3_600_000).start();
    let mut client = broker.client_as("alice");
    let topic = client.create_topic("t", 1, &[]);
    let write = requests::produce(&topic, [(0, batch(&["a"]))]);
    let writes: Vec<_> = (0..5).map(|_| client.send(&write, PRODUCE_VERSION)).collect();
    let shaken = client.send(&handshake("PLAIN"), 1);
    writes.into_iter().for_each(|sent| drop(client.receive(sent)));
    assert_eq!(client.receive(shaken).error_code, 0);
    let token = format!("\0alice\0{}", password_of("alice"));
    assert_eq!(
        client.call(&SaslAuthenticateRequest::default().with_auth_bytes(token.into()), 1).error_code,
        0
    );
    assert_eq!(client.append(&topic, 0, batch(&["b"])), 5);
}

#[test]
fn a_new_login_must_be_the_same_users_and_succeed() {
    let broker = with_users().set(SESSION, 3_600_000).start();
    for (mechanism, user, password, reason) in [
        (Mechanism::Plain, "bob", password_of("bob"), "cannot change its user"),
        (Mechanism::ALL[1], "alice", password_of("alice"), "cannot change its mechanism"),
        (Mechanism::Plain, "alice", "wrong".into(), "Invalid username or password"),
    ] {
        let mut client = broker.client_as("alice");
        let answer = client.log_in(mechanism, user, &password).unwrap();
        assert_eq!(answer.error_code, ErrorCode::SaslAuthenticationFailed.code());
        assert!(answer.error_message.unwrap().contains(reason));
        client.expect_closed();
    }
    let mut client = broker.client_as("alice");
    client.call(&handshake("PLAIN"), 1);
    client.send(&MetadataRequest::default(), 12);
    client.expect_closed();
}

#[test]
fn a_login_that_never_expires_is_not_renewed() {
    let broker = with_users().start();
    let mut client = broker.client_as("alice");
    assert_eq!(client.call(&handshake("PLAIN"), 1).error_code, ErrorCode::IllegalSaslState.code());
    client.create_topic("t", 1, &[]);
}
