//! SCRAM's keys, and what both of its sides compute.
//!
//! As in Kafka, a password is its UTF-8 bytes, without SASLprep, and there is no channel binding.

mod client;
mod server;

use std::num::NonZeroU32;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ring::rand::{SystemRandom, generate};
use ring::{digest, hmac, pbkdf2};
use subtle::ConstantTimeEq;

pub(super) use client::{Introduction, Proof};
pub(super) use server::Challenge;

use super::Users;

/// Kafka's bounds for a new credential.
pub const MIN_ITERATIONS: u32 = 4096;
pub const MAX_ITERATIONS: u32 = 16384;

const SALT_CHARACTERS: usize = 25;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Hash {
    Sha256 = 1,
    Sha512 = 2,
}

impl Hash {
    pub const ALL: [Self; 2] = [Self::Sha256, Self::Sha512];

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|hash| hash.name().eq_ignore_ascii_case(name))
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Sha256 => "SCRAM-SHA-256",
            Self::Sha512 => "SCRAM-SHA-512",
        }
    }

    pub fn from_code(code: i8) -> Option<Self> {
        Self::ALL.into_iter().find(|hash| hash.code() == code)
    }

    /// The mechanism's number in the admin APIs.
    pub fn code(self) -> i8 {
        self as i8
    }

    /// The length of a salted password and of each key.
    pub fn output_bytes(self) -> usize {
        self.algorithm().digest_algorithm().output_len()
    }

    fn algorithm(self) -> hmac::Algorithm {
        match self {
            Self::Sha256 => hmac::HMAC_SHA256,
            Self::Sha512 => hmac::HMAC_SHA512,
        }
    }

    fn sign(self, key: &[u8], text: &str) -> Vec<u8> {
        hmac::sign(&hmac::Key::new(self.algorithm(), key), text.as_bytes()).as_ref().into()
    }

    fn digest(self, bytes: &[u8]) -> Vec<u8> {
        digest::digest(self.algorithm().digest_algorithm(), bytes).as_ref().into()
    }
}

#[derive(Clone, PartialEq, Eq)]
pub struct Keys {
    pub stored_key: Vec<u8>,
    pub server_key: Vec<u8>,
}

/// What a server keeps in place of a password.
#[derive(Clone, PartialEq, Eq)]
pub struct Credential {
    pub salt: Vec<u8>,
    pub iterations: u32,
    pub keys: Keys,
}

/// Takes a few milliseconds.
pub fn salted_password(hash: Hash, password: &str, salt: &[u8], iterations: u32) -> Vec<u8> {
    let algorithm = match hash {
        Hash::Sha256 => pbkdf2::PBKDF2_HMAC_SHA256,
        Hash::Sha512 => pbkdf2::PBKDF2_HMAC_SHA512,
    };
    let mut salted = vec![0; hash.output_bytes()];
    let iterations = NonZeroU32::new(iterations).unwrap_or(NonZeroU32::MIN);
    pbkdf2::derive(algorithm, iterations, salt, password.as_bytes(), &mut salted);
    salted
}

pub fn keys(hash: Hash, salted_password: &[u8]) -> Keys {
    Keys {
        stored_key: hash.digest(&client_key(hash, salted_password)),
        server_key: hash.sign(salted_password, "Server Key"),
    }
}

/// Checks a password that came in the clear. An unknown user costs the same work.
pub fn accepts(users: &dyn Users, hash: Hash, user: &str, password: &str) -> bool {
    let credential = credential_or_decoy(users, hash, user);
    let salted = salted_password(hash, password, &credential.salt, credential.iterations);
    keys(hash, &salted).stored_key.ct_eq(&credential.keys.stored_key).into()
}

pub fn random_salt() -> Vec<u8> {
    salt_from(&random())
}

pub(super) fn random_nonce() -> String {
    BASE64_STANDARD.encode(&random()[..24])
}

fn random() -> [u8; 32] {
    generate(&SystemRandom::new()).expect("the kernel gives random bytes").expose()
}

/// Letters and digits, like the salts of Kafka's tools, so that a decoy looks like any other.
fn salt_from(bytes: &[u8]) -> Vec<u8> {
    const DIGITS: &[u8] = b"0123456789abcdefghijklmnopqrstuvwxyz";
    bytes[..SALT_CHARACTERS].iter().map(|&byte| DIGITS[usize::from(byte) % DIGITS.len()]).collect()
}

/// An unknown user gets a salt that never changes, and a key that no password has.
fn credential_or_decoy(users: &dyn Users, hash: Hash, user: &str) -> Credential {
    let salt = salt_from(&hash.sign(&users.decoy_seed(), user));
    let keys = Keys { stored_key: vec![0; hash.output_bytes()], server_key: vec![0; hash.output_bytes()] };
    users.scram(user, hash).unwrap_or(Credential { salt, iterations: MIN_ITERATIONS, keys })
}

fn client_key(hash: Hash, salted_password: &[u8]) -> Vec<u8> {
    hash.sign(salted_password, "Client Key")
}

fn xor(left: &[u8], right: &[u8]) -> Vec<u8> {
    left.iter().zip(right).map(|(left, right)| left ^ right).collect()
}

/// The value of the next attribute, if it begins with `prefix`.
fn attribute<'a>(attributes: &mut impl Iterator<Item = &'a str>, prefix: &str) -> Option<&'a str> {
    attributes.next()?.strip_prefix(prefix)
}
