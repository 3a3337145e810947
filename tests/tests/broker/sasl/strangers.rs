//! A client that has not logged in.

use kafka_protocol::messages::{ApiKey, ApiVersionsRequest, RequestHeader, SaslAuthenticateRequest};
use kafka_protocol::protocol::Encodable;
use millrace_security::sasl::Mechanism;
use millrace_tests::records::batch;
use millrace_tests::{Broker, text};
use millrace_wire::api::SERVED;

use super::{handshake, with_users};

/// The body is zeros. The log shows that the API is what gets refused.
fn frame(api: ApiKey, version: i16) -> Vec<u8> {
    let header = RequestHeader::default().with_request_api_key(api as i16).with_request_api_version(version);
    let mut bytes = Vec::new();
    header.with_client_id(Some(text("x"))).encode(&mut bytes, api.request_header_version(version)).unwrap();
    bytes.extend([0; 64]);
    [&(bytes.len() as u32).to_be_bytes(), &bytes[..]].concat()
}

#[test]
fn every_served_api_is_refused_before_and_amid_a_login() {
    let others = SERVED.iter().filter(|api| ![ApiKey::ApiVersions, ApiKey::SaslHandshake].contains(&api.key));
    // A broker logs only so many closed connections.
    for apis in Vec::from_iter(others).chunks(12) {
        let broker = Broker::setup().plain_users(&["alice"]).set("num.shards", 1).start();
        for api in apis {
            for version in [api.min, api.max] {
                let mut client = broker.client();
                client.ping();
                client.write_all(&frame(api.key, version)).unwrap();
                client.expect_closed();
            }
            broker.wait_for_log(&format!("it sent {:?} before SaslHandshake", api.key));
            if api.key != ApiKey::SaslAuthenticate {
                let mut client = broker.client();
                client.call(&handshake("SCRAM-SHA-256"), 1);
                let first = SaslAuthenticateRequest::default().with_auth_bytes("n,,n=alice,r=x".into());
                assert_eq!(client.call(&first, 2).error_code, 0);
                client.write_all(&frame(api.key, api.max)).unwrap();
                client.expect_closed();
                broker.wait_for_log(&format!("it sent {:?} amid its login", api.key));
            }
        }
    }
}

#[test]
fn a_stranger_gets_a_few_requests() {
    let broker = with_users().start();
    let mut client = broker.client();
    let answered = (0..10).take_while(|_| client.try_call(&ApiVersionsRequest::default(), 0).is_ok()).count();
    assert_eq!(answered, 4);

    let mut client = broker.client();
    client.call(&handshake("PLAIN"), 1);
    client.send(&handshake("PLAIN"), 1);
    client.expect_closed();
}

#[test]
fn a_too_new_api_versions_is_answered_before_the_login() {
    let broker = with_users().start();
    let mut client = broker.client();
    let (mut frame, _) = client.frame(&ApiVersionsRequest::default(), 3);
    frame[6..8].copy_from_slice(&999_i16.to_be_bytes());
    client.write_all(&frame).unwrap();
    assert_eq!(client.read_frame().unwrap()[4..6], 35_i16.to_be_bytes());
    client.logged_in_as("alice").create_topic("t", 1, &[]);
}

#[test]
fn a_stranger_gets_a_few_bytes_and_a_user_gets_more() {
    let broker = with_users().set("sasl.server.max.receive.size", 20_000).start();
    for (length, reason) in [
        (20_001_u32.to_be_bytes(), "has 20001 bytes, and sasl.server.max.receive.size is 20000"),
        ([0xff; 4], "has 4294967295 bytes"),
        ([0x16, 3, 1, 2], "it speaks TLS"),
        ([0; 4], "no request"),
    ] {
        let mut client = broker.client();
        client.write_all(&length).unwrap();
        client.expect_closed();
        broker.wait_for_log(reason);
    }
    assert_ne!(broker.client().log_in(Mechanism::Plain, "alice", &"x".repeat(19_000)).unwrap().error_code, 0);
    let mut client = broker.client_as("alice");
    let topic = client.create_topic("t", 1, &[]);
    assert_eq!(client.append(&topic, 0, batch(&[[7; 100_000]])), 0);
}

#[test]
fn a_stranger_gets_a_little_time() {
    let broker = with_users().set("socket.request.read.timeout.ms", 200).start();
    let (silent, mut halting) = (broker.client(), broker.client());
    let _ = halting.write_all(&[0, 0, 0, 50, 0]);
    silent.expect_closed();
    halting.expect_closed();
    broker.wait_for_log("it did not log in within");
}

#[test]
fn strangers_with_large_frames_take_neither_the_request_budget_nor_much_memory() {
    const CLAIM: usize = 512 << 10;
    let broker = with_users()
        .set("num.shards", 1)
        .set("socket.request.read.timeout.ms", 600_000)
        .set("socket.request.max.bytes", 1 << 20)
        .set("queued.max.request.bytes", 1 << 20)
        .start();
    let before_bytes = broker.peak_resident_bytes();
    let unfinished = [&(CLAIM as u32).to_be_bytes(), &[0; CLAIM - 1][..]].concat();
    let stall = |_| {
        let mut client = broker.client();
        client.stream().set_nonblocking(true).unwrap();
        let _ = client.write_all(&unfinished);
        client
    };
    let _strangers: Vec<_> = (0..200).map(stall).collect();
    let mut client = broker.client_as("alice");
    let topic = client.create_topic("t", 1, &[]);
    assert_eq!(client.append(&topic, 0, batch(&[[7; 400_000]])), 0);
    assert!(broker.peak_resident_bytes() < before_bytes + (40 << 20));
    assert!(!broker.log().contains("closed the connection"));
}
