//! The cases of the two SASL APIs. The broker that they are given takes no login.

use kafka_protocol::messages::SaslAuthenticateRequest;
use millrace_security::sasl::{self, Login, Mechanism};
use millrace_tests::sasl::password_of;
use millrace_tests::{Broker, Client, ErrorCode};

use super::with_users;

fn alice(mechanism: Mechanism) -> Login {
    Login { mechanism, user: "alice".into(), password: password_of("alice") }
}

pub fn handshake(_: &Broker, client: &mut Client, version: i16) {
    let answer = client.call(&super::handshake("PLAIN"), version);
    assert_eq!((answer.error_code, answer.mechanisms.len()), (ErrorCode::IllegalSaslState.code(), 0));
    client.ping();

    let broker = with_users().start();
    for mechanism in Mechanism::ALL {
        let mut client = broker.client();
        if version == 0 {
            log_in_with_raw_tokens(&mut client, &alice(mechanism)).unwrap();
        } else {
            assert_eq!(client.log_in_at(2, &alice(mechanism)).unwrap().error_code, 0);
        }
        client.create_topic(mechanism.name(), 1, &[]);
    }
}

pub fn authenticate(_: &Broker, client: &mut Client, version: i16) {
    let answer = client.call(&SaslAuthenticateRequest::default(), version);
    assert_eq!(answer.error_code, ErrorCode::IllegalSaslState.code());

    let broker = with_users().set("connections.max.reauth.ms", 3_600_000).start();
    let mut client = broker.client();
    let answer = client.log_in_at(version, &alice(Mechanism::ALL[1])).unwrap();
    assert_eq!(
        (answer.error_code, answer.session_lifetime_ms),
        (0, if version == 0 { 0 } else { 3_600_000 })
    );
    client.create_topic("t", 1, &[]);
}

pub fn log_in_with_raw_tokens(client: &mut Client, login: &Login) -> std::io::Result<()> {
    assert_eq!(client.call(&super::handshake(login.mechanism.name()), 0).error_code, 0);
    let (mut steps, first) = sasl::Client::start(login);
    let mut next = Some(first);
    while let Some(token) = next {
        client.write_all(&[&(token.len() as u32).to_be_bytes(), &token[..]].concat())?;
        next = steps.step(&client.read_frame()?).unwrap();
    }
    Ok(())
}
