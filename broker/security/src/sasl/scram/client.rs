//! SCRAM's client: it introduces itself, proves the password, and checks the server's proof.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use subtle::ConstantTimeEq;

use super::{Hash, MIN_ITERATIONS, attribute, client_key, keys, salted_password, xor};
use crate::sasl::{Login, LoginError};

/// No channel binding, and no authorization id.
const HEADER: &str = "n,,";
/// Bounds the work that a server can ask for.
const MOST_ITERATIONS: u32 = 1_000_000;

pub struct Introduction {
    hash: Hash,
    password: String,
    nonce: String,
    /// The first message, without its header.
    bare: String,
}

pub struct Proof {
    server_signature: Vec<u8>,
}

impl Introduction {
    pub fn new(hash: Hash, login: &Login, nonce: String) -> (Self, String) {
        let bare = format!("n={},r={nonce}", login.user.replace('=', "=3D").replace(',', "=2C"));
        let message = format!("{HEADER}{bare}");
        (Self { hash, password: login.password.clone(), nonce, bare }, message)
    }

    pub fn prove(self, challenge: &str) -> Result<(Proof, String), LoginError> {
        let malformed = |why: &str| LoginError::Malformed(why.into());
        let (nonce, salt, iterations) =
            parse_challenge(challenge).ok_or_else(|| malformed("it is not SCRAM's challenge"))?;
        if nonce.strip_prefix(&self.nonce).is_none_or(str::is_empty) {
            return Err(malformed("its nonce does not extend ours"));
        }
        if !(MIN_ITERATIONS..=MOST_ITERATIONS).contains(&iterations) {
            return Err(malformed(&format!(
                "it asks for {iterations} iterations, outside {MIN_ITERATIONS} to {MOST_ITERATIONS}"
            )));
        }
        let hash = self.hash;
        let salted = salted_password(hash, &self.password, &salt, iterations);
        let keys = keys(hash, &salted);
        let unproved = format!("c={},r={nonce}", BASE64_STANDARD.encode(HEADER));
        let transcript = format!("{},{challenge},{unproved}", self.bare);
        let proof = xor(&client_key(hash, &salted), &hash.sign(&keys.stored_key, &transcript));
        let server_signature = hash.sign(&keys.server_key, &transcript);
        Ok((Proof { server_signature }, format!("{unproved},p={}", BASE64_STANDARD.encode(proof))))
    }
}

impl Proof {
    pub fn check_server(self, reply: &str) -> Result<(), LoginError> {
        if let Some(error) = attribute(&mut reply.split(','), "e=") {
            return Err(LoginError::Refused(error.into()));
        }
        let signature =
            attribute(&mut reply.split(','), "v=").and_then(|text| BASE64_STANDARD.decode(text).ok());
        match signature {
            Some(signature) if signature.ct_eq(&self.server_signature).into() => Ok(()),
            _ => Err(LoginError::Impostor),
        }
    }
}

fn parse_challenge(challenge: &str) -> Option<(&str, Vec<u8>, u32)> {
    let attributes = &mut challenge.split(',');
    let nonce = attribute(attributes, "r=")?;
    let salt = BASE64_STANDARD.decode(attribute(attributes, "s=")?).ok()?;
    Some((nonce, salt, attribute(attributes, "i=")?.parse().ok()?))
}
