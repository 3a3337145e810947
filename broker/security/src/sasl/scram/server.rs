//! SCRAM's server: it challenges the client, checks its proof, and proves itself.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use subtle::ConstantTimeEq;

use super::{Hash, attribute, credential_or_decoy, xor};
use crate::Principal;
use crate::sasl::mechanism::NO_TOKENS;
use crate::sasl::server::check_identity;
use crate::sasl::{Failure, Users};

/// A challenge keeps copies of the first message while it waits.
const MAX_FIRST_MESSAGE_BYTES: usize = 8 << 10;
const BAD_FIRST: Failure = Failure::Refused("SCRAM's first message is malformed");
const BAD_FINAL: Failure = Failure::Refused("SCRAM's final message is malformed");

pub struct Challenge {
    hash: Hash,
    user: String,
    /// The first message's header, in base64, as the final message repeats it.
    binding: String,
    nonce: String,
    /// The two messages so far.
    transcript: String,
}

impl Challenge {
    pub fn new(
        hash: Hash,
        first: &str,
        users: &dyn Users,
        own_nonce: &str,
    ) -> Result<(Self, String), Failure> {
        if first.len() > MAX_FIRST_MESSAGE_BYTES {
            return Err(Failure::Refused("SCRAM's first message is over 8 KiB"));
        }
        let (acts_as, bare) = split_header(first)?;
        let attributes = &mut bare.split(',');
        let user = attribute(attributes, "n=").and_then(unescape).ok_or(BAD_FIRST)?;
        let is_printable =
            |nonce: &&str| !nonce.is_empty() && nonce.bytes().all(|byte| byte.is_ascii_graphic());
        let their_nonce = attribute(attributes, "r=").filter(is_printable).ok_or(BAD_FIRST)?;
        if attributes.any(|extension| extension.eq_ignore_ascii_case("tokenauth=true")) {
            return Err(Failure::Refused(NO_TOKENS));
        }
        check_identity(&acts_as, &user)?;

        let credential = credential_or_decoy(users, hash, &user);
        let nonce = format!("{their_nonce}{own_nonce}");
        let reply =
            format!("r={nonce},s={},i={}", BASE64_STANDARD.encode(&credential.salt), credential.iterations);
        let binding = BASE64_STANDARD.encode(&first[..first.len() - bare.len()]);
        Ok((Self { hash, user, binding, nonce, transcript: format!("{bare},{reply}") }, reply))
    }

    /// The credential is read again, so that a user who was removed meanwhile stays out.
    pub fn check(self, last: &str, users: &dyn Users) -> Result<(Principal, String), Failure> {
        let hash = self.hash;
        let (unproved, proof) = last.rsplit_once(",p=").ok_or(BAD_FINAL)?;
        let proof = BASE64_STANDARD.decode(proof).map_err(|_| BAD_FINAL)?;
        let attributes = &mut unproved.split(',');
        if attribute(attributes, "c=") != Some(&self.binding) || proof.len() != hash.output_bytes() {
            return Err(BAD_FINAL);
        }
        // Before 2.6.1, librdkafka puts its own nonce in front once more.
        if !attribute(attributes, "r=").is_some_and(|nonce| nonce.ends_with(&self.nonce)) {
            return Err(Failure::Refused("SCRAM's final message has another login's nonce"));
        }
        let keys = credential_or_decoy(users, hash, &self.user).keys;
        let transcript = format!("{},{unproved}", self.transcript);
        let client_key = xor(&proof, &hash.sign(&keys.stored_key, &transcript));
        if !bool::from(hash.digest(&client_key).ct_eq(&keys.stored_key)) {
            return Err(Failure::Credentials);
        }
        let signature = BASE64_STANDARD.encode(hash.sign(&keys.server_key, &transcript));
        Ok((Principal::user(&self.user), format!("v={signature}")))
    }
}

/// The authorization id, which may be empty, and the rest of the message.
fn split_header(first: &str) -> Result<(String, &str), Failure> {
    let parts: Vec<_> = first.splitn(3, ',').collect();
    match parts[..] {
        ["n" | "y", "", bare] => Ok((String::new(), bare)),
        ["n" | "y", acts_as, bare] => {
            Ok((acts_as.strip_prefix("a=").and_then(unescape).ok_or(BAD_FIRST)?, bare))
        }
        [binding, _, _] if binding.starts_with("p=") => {
            Err(Failure::Refused("Millrace has no channel binding"))
        }
        _ => Err(BAD_FIRST),
    }
}

fn unescape(name: &str) -> Option<String> {
    let is_escape = |after: &str| after.starts_with("2C") || after.starts_with("3D");
    name.split('=').skip(1).all(is_escape).then(|| name.replace("=2C", ",").replace("=3D", "="))
}
