//! The side that logs in.

use super::{Login, Mechanism, plain, scram};

/// Trying again with the same settings won't help.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LoginError {
    #[error("the broker refused the login: {}", .0.escape_debug())]
    Refused(String),
    #[error("the broker does not offer {wanted}; set sasl.mechanism to one of {offered:?}")]
    Mechanism { wanted: Mechanism, offered: Vec<String> },
    #[error("the broker's listener takes no SASL login; check security.protocol and the port")]
    NotAsked,
    #[error("the broker could not prove that it knows this user")]
    Impostor,
    #[error("the broker's answer to the login is malformed: {0}")]
    Malformed(String),
}

pub struct Client(State);

enum State {
    Plain,
    Introduced(scram::Introduction),
    Proved(scram::Proof),
    Over,
}

impl Client {
    /// With the first message.
    pub fn start(login: &Login) -> (Self, Vec<u8>) {
        match login.mechanism {
            Mechanism::Plain => (Self(State::Plain), plain::message(login)),
            Mechanism::Scram(hash) => {
                let (introduction, message) = scram::Introduction::new(hash, login, scram::random_nonce());
                (Self(State::Introduced(introduction)), message.into())
            }
        }
    }

    /// Takes the server's reply, and gives the next message. `None`: the login has succeeded.
    pub fn step(&mut self, reply: &[u8]) -> Result<Option<Vec<u8>>, LoginError> {
        let state = std::mem::replace(&mut self.0, State::Over);
        let reply = str::from_utf8(reply).map_err(|_| LoginError::Malformed("it is not UTF-8".into()))?;
        match state {
            State::Plain => Ok(None),
            State::Introduced(introduction) => {
                let (proof, message) = introduction.prove(reply)?;
                self.0 = State::Proved(proof);
                Ok(Some(message.into()))
            }
            State::Proved(proof) => proof.check_server(reply).map(|()| None),
            State::Over => Err(LoginError::Malformed("the login is over".into())),
        }
    }
}
