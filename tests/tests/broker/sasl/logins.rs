//! Good and bad logins.

use std::time::{Duration, Instant};

use kafka_protocol::messages::{MetadataRequest, SaslAuthenticateRequest};
use millrace_security::sasl::{Exchange, Login, LoginError, Mechanism, Progress};
use millrace_tests::certificates::Authority;
use millrace_tests::records::{batch, values};
use millrace_tests::sasl::{password_of, plain_jaas};
use millrace_tests::{Broker, Client, ErrorCode};

use super::versions::log_in_with_raw_tokens;
use super::{handshake, with_users};

#[test]
fn every_mechanism_works_over_tls() {
    let authority = Authority::new();
    let broker = with_users()
        .set("listeners", "SASL_SSL://127.0.0.1:0")
        .unset("listener.name.sasl_plaintext.plain.sasl.jaas.config")
        .set("listener.name.sasl_ssl.plain.sasl.jaas.config", plain_jaas(&["alice"]))
        .set_all(authority.server("node").settings())
        .start();
    for mechanism in Mechanism::ALL {
        let mut client = Client::connect_tls(broker.address(), &authority.settings());
        assert_eq!(client.log_in(mechanism, "alice", &password_of("alice")).unwrap().error_code, 0);
        let topic = client.create_topic(mechanism.name(), 1, &[]);
        client.append(&topic, 0, batch(&["a"]));
        assert_eq!(values(&client.read_all(&topic, 0)), ["a"]);
    }
    // A certificate is no login.
    let mut client = Client::connect_tls(broker.address(), &authority.client("alice").settings());
    assert!(client.try_call(&MetadataRequest::default(), 12).is_err());
}

#[test]
fn a_wrong_password_and_an_unknown_user_get_the_same_answer_and_no_second_try() {
    let broker = with_users().start();
    for mechanism in Mechanism::ALL {
        let [wrong, unknown] =
            [("alice", password_of("bob")), ("carol", password_of("alice"))].map(|(user, password)| {
                let mut client = broker.client();
                let answer = client.log_in(mechanism, user, &password).unwrap();
                client.expect_closed();
                answer
            });
        assert_eq!(wrong.error_code, ErrorCode::SaslAuthenticationFailed.code());
        assert_eq!(wrong, unknown);
        broker.wait_for_log(&format!("its {mechanism} login failed: Invalid username or password"));

        let login = Login { mechanism, user: "alice".into(), password: "wrong".into() };
        assert!(log_in_with_raw_tokens(&mut broker.client(), &login).is_err());
    }
}

#[test]
fn a_failure_is_told_only_after_the_delay() {
    let broker = with_users().set("connection.failed.authentication.delay.ms", 400).start();
    let began = Instant::now();
    assert_ne!(broker.client().log_in(Mechanism::Plain, "alice", "wrong").unwrap().error_code, 0);
    assert!(began.elapsed() >= Duration::from_millis(400));
}

#[test]
fn a_mechanism_that_is_not_enabled_is_refused_with_those_that_are() {
    let broker =
        with_users().set("listener.name.sasl_plaintext.sasl.enabled.mechanisms", "scram-sha-512").start();
    for wanted in ["PLAIN", "SCRAM-SHA-256", "GSSAPI", "OAUTHBEARER", "", "a\nb"] {
        let mut client = broker.client();
        let answer = client.call(&handshake(wanted), 1);
        assert_eq!(answer.error_code, ErrorCode::UnsupportedSaslMechanism.code());
        assert_eq!(answer.mechanisms, ["SCRAM-SHA-512"].map(millrace_tests::text));
        client.expect_closed();
        broker.wait_for_log(&format!(
            "it wants the SASL mechanism {wanted:?}, and this listener has SCRAM-SHA-512"
        ));
    }
}

#[test]
fn a_request_sent_right_behind_the_login_is_served_only_if_that_succeeds() {
    let broker = with_users().start();
    for (password, is_served) in [(password_of("bob"), true), (password_of("alice"), false)] {
        let mut client = broker.client();
        let token = SaslAuthenticateRequest::default().with_auth_bytes(format!("\0bob\0{password}").into());
        let frames = [
            client.frame(&handshake("PLAIN"), 1).0,
            client.frame(&token, 2).0,
            client.frame(&MetadataRequest::default(), 12).0,
        ];
        client.write_all(&frames.concat()).unwrap();
        assert_eq!(frames.iter().all(|_| client.read_frame().is_ok()), is_served);
    }
}

#[test]
fn the_exchange_that_our_clients_use_tells_each_outcome() {
    let run = |broker: &Broker, mechanism, password: &str| {
        let mut client = broker.client();
        let (mut exchange, mut frame) =
            Exchange::start(&Login { mechanism, user: "alice".into(), password: password.into() }, "test");
        loop {
            client.write_all(&frame).unwrap();
            match exchange.step(client.read_frame().unwrap())? {
                Progress::Send(next) => frame = next,
                Progress::Done { lifetime } => return Ok(lifetime),
            }
        }
    };
    let ([plain, sha256, sha512], password) = (Mechanism::ALL, password_of("alice"));
    let broker = with_users()
        .set("sasl.enabled.mechanisms", "PLAIN,SCRAM-SHA-512")
        .set("listener.name.sasl_plaintext.plain.connections.max.reauth.ms", 60_000)
        .start();
    assert_eq!(run(&broker, plain, &password), Ok(Some(Duration::from_secs(60))));
    assert_eq!(run(&broker, sha512, &password), Ok(None));
    assert!(matches!(run(&broker, sha512, "wrong"), Err(LoginError::Refused(_))));
    assert!(matches!(run(&broker, sha256, &password), Err(LoginError::Mechanism { .. })));
    assert_eq!(run(&Broker::start(), plain, &password), Err(LoginError::NotAsked));
}
