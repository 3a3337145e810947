//! Who a client is: the broker's users, and the SASL exchange that proves one of them.

mod attempt;

use millrace_security::Principal;
use millrace_security::sasl::scram::{self, Credential, Hash, Keys};
use millrace_security::sasl::{Mechanism, Users};
use millrace_state::access::ScramMechanism;
use millrace_state::metadata::Image;

pub use attempt::{Attempt, Outcome, Session};

use crate::config::{BrokerConfig, ListenerSasl};

/// The users of one listener: PLAIN's from its settings, and SCRAM's from the metadata.
pub struct Accounts<'a> {
    listener: &'a ListenerSasl,
    image: &'a Image,
}

impl<'a> Accounts<'a> {
    pub fn new(listener: &'a ListenerSasl, image: &'a Image) -> Self {
        Self { listener, image }
    }

    fn accepts(&self, mechanism: Mechanism, user: &str, password: &str) -> bool {
        match mechanism {
            Mechanism::Plain => self.accepts_plain(user, password),
            Mechanism::Scram(hash) => scram::accepts(self, hash, user, password),
        }
    }
}

impl Users for Accounts<'_> {
    fn accepts_plain(&self, user: &str, password: &str) -> bool {
        self.listener.passwords.accepts(user, password)
    }

    fn scram(&self, user: &str, hash: Hash) -> Option<Credential> {
        let stored = self.image.scram.get(user, stored_as(hash))?;
        let keys = Keys { stored_key: stored.stored_key.clone(), server_key: stored.server_key.clone() };
        Some(Credential { salt: stored.salt.clone(), iterations: stored.iterations, keys })
    }

    fn decoy_seed(&self) -> Vec<u8> {
        self.image.cluster_id.to_string().into()
    }
}

pub fn stored_as(hash: Hash) -> ScramMechanism {
    match hash {
        Hash::Sha256 => ScramMechanism::Sha256,
        Hash::Sha512 => ScramMechanism::Sha512,
    }
}

/// Whether some listener would let this user in with this password. It takes milliseconds: not for a shard.
pub fn check_password(config: &BrokerConfig, image: &Image, user: &str, password: &str) -> Option<Principal> {
    let accepts = |mechanism| {
        let offering = config.sasl.listeners().filter(|listener| listener.mechanisms.contains(&mechanism));
        // All listeners have the same SCRAM users.
        let distinct = if mechanism == Mechanism::Plain { usize::MAX } else { 1 };
        offering
            .take(distinct)
            .any(|listener| Accounts::new(listener, image).accepts(mechanism, user, password))
    };
    Mechanism::ALL.into_iter().any(accepts).then(|| Principal::user(user))
}
