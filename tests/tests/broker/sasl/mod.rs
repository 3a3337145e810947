//! Logging in with SASL, and what a client gets before it has.

mod logins;
mod renewal;
mod secrets;
mod settings;
mod strangers;
pub mod versions;

use kafka_protocol::messages::SaslHandshakeRequest;
use millrace_tests::sasl::password_of;
use millrace_tests::{Broker, Setup, text};

/// Alice has every mechanism, and Bob only PLAIN.
fn with_users() -> Setup {
    Broker::setup()
        .plain_users(&["alice", "bob"])
        .set("sasl.scram.first.user", "alice")
        .set("sasl.scram.first.password", password_of("alice"))
        .set("connection.failed.authentication.delay.ms", 0)
}

fn handshake(mechanism: &str) -> SaslHandshakeRequest {
    SaslHandshakeRequest::default().with_mechanism(text(mechanism))
}
