//! The side that checks a login.

use super::scram::{self, Credential, Hash};
use super::{Mechanism, plain};
use crate::Principal;

/// Those who may log in.
pub trait Users {
    fn accepts_plain(&self, user: &str, password: &str) -> bool;

    fn scram(&self, user: &str, hash: Hash) -> Option<Credential>;

    /// Unknown users get salts made from this. It should be hard to guess, and alike on all nodes at all times.
    fn decoy_seed(&self) -> Vec<u8>;
}

pub enum Step {
    Challenge(Vec<u8>),
    Done { principal: Principal, reply: Vec<u8> },
}

/// Fit for the client and for the log. It never quotes the client, who may have typed a password as a name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    /// Kafka's words, which applications look for.
    #[error("Invalid username or password")]
    Credentials,
    #[error("{0}")]
    Refused(&'static str),
}

pub struct Server(State);

enum State {
    Fresh(Mechanism),
    Challenged(Box<scram::Challenge>),
    Over,
}

impl Server {
    pub fn new(mechanism: Mechanism) -> Self {
        Self(State::Fresh(mechanism))
    }

    /// Takes the client's next message. A failure is final.
    pub fn step(&mut self, message: &[u8], users: &dyn Users) -> Result<Step, Failure> {
        let state = std::mem::replace(&mut self.0, State::Over);
        let message = str::from_utf8(message).map_err(|_| Failure::Refused("a SASL message is not UTF-8"))?;
        match state {
            State::Fresh(Mechanism::Plain) => {
                Ok(Step::Done { principal: plain::check(message, users)?, reply: Vec::new() })
            }
            State::Fresh(Mechanism::Scram(hash)) => {
                let (challenge, reply) = scram::Challenge::new(hash, message, users, &scram::random_nonce())?;
                self.0 = State::Challenged(Box::new(challenge));
                Ok(Step::Challenge(reply.into()))
            }
            State::Challenged(challenge) => {
                let (principal, reply) = challenge.check(message, users)?;
                Ok(Step::Done { principal, reply: reply.into() })
            }
            State::Over => Err(Failure::Refused("the login is over")),
        }
    }
}

pub(super) fn check_identity(acts_as: &str, user: &str) -> Result<(), Failure> {
    if user.is_empty() {
        Err(Failure::Refused("the user name is empty"))
    } else if !acts_as.is_empty() && acts_as != user {
        Err(Failure::Refused("the authorization id differs from the user name"))
    } else {
        Ok(())
    }
}
