//! SASL listeners, and logging in to them.

use std::io;

use bytes::Bytes;
use kafka_protocol::messages::{SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest};
pub use millrace_security::sasl::Mechanism;
use millrace_security::sasl::{self, Login};

use crate::{Broker, Client, Setup, text};

pub const AUTHENTICATE_VERSION: i16 = 2;

/// The password that `Setup::plain_users` gives a user.
pub fn password_of(user: &str) -> String {
    format!("{user}-s3cret")
}

/// A `sasl.jaas.config` with these PLAIN users. The node itself logs in as the first.
pub fn plain_jaas(users: &[&str]) -> String {
    let own = format!("username=\"{}\" password=\"{}\"", users[0], password_of(users[0]));
    let options: String =
        users.iter().map(|user| format!(" \"user_{user}\"=\"{}\"", password_of(user))).collect();
    format!("org.apache.kafka.common.security.plain.PlainLoginModule required {own}{options};")
}

impl Setup {
    /// One SASL_PLAINTEXT listener with all mechanisms, and these users for PLAIN.
    pub fn plain_users(self, users: &[&str]) -> Self {
        self.set("listeners", "SASL_PLAINTEXT://127.0.0.1:0")
            .set("sasl.enabled.mechanisms", "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512")
            .set("sasl.mechanism.inter.broker.protocol", "PLAIN")
            .set("listener.name.sasl_plaintext.plain.sasl.jaas.config", plain_jaas(users))
    }
}

impl Broker {
    /// Logged in as one of `Setup::plain_users`.
    #[track_caller]
    pub fn client_as(&self, user: &str) -> Client {
        self.client().logged_in_as(user)
    }
}

impl Client {
    /// With PLAIN and `password_of(user)`.
    #[track_caller]
    pub fn logged_in_as(mut self, user: &str) -> Self {
        let answer = self.log_in(Mechanism::Plain, user, &password_of(user)).expect("the broker answers");
        assert_eq!(answer.error_code, 0, "{answer:?}");
        self
    }

    /// Gives the broker's last answer.
    pub fn log_in(
        &mut self,
        mechanism: Mechanism,
        user: &str,
        password: &str,
    ) -> io::Result<SaslAuthenticateResponse> {
        self.log_in_at(
            AUTHENTICATE_VERSION,
            &Login { mechanism, user: user.into(), password: password.into() },
        )
    }

    pub fn log_in_at(&mut self, version: i16, login: &Login) -> io::Result<SaslAuthenticateResponse> {
        let handshake = SaslHandshakeRequest::default().with_mechanism(text(login.mechanism.name()));
        assert_eq!(self.try_call(&handshake, 1)?.error_code, 0, "the handshake is refused");
        let (mut steps, mut token) = sasl::Client::start(login);
        loop {
            let request = SaslAuthenticateRequest::default().with_auth_bytes(Bytes::from(token));
            let answer = self.try_call(&request, version)?;
            if answer.error_code != 0 {
                return Ok(answer);
            }
            match steps.step(&answer.auth_bytes).expect("the broker keeps to the mechanism") {
                Some(next) => token = next,
                None => return Ok(answer),
            }
        }
    }
}
