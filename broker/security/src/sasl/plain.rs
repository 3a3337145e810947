//! PLAIN: one message with a name and a password.

use std::collections::BTreeMap;
use std::fmt;

use ring::digest::{SHA256, SHA256_OUTPUT_LEN, digest};
use subtle::ConstantTimeEq;

use super::server::check_identity;
use super::{Failure, Login, Users};
use crate::Principal;

/// Digests, because comparing those takes the same time whatever the passwords' lengths.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Passwords(BTreeMap<String, [u8; SHA256_OUTPUT_LEN]>);

impl Passwords {
    pub fn accepts(&self, user: &str, password: &str) -> bool {
        let known = self.0.get(user);
        let matches = known.unwrap_or(&[0; SHA256_OUTPUT_LEN]).ct_eq(&fingerprint(password));
        bool::from(matches) & known.is_some()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl<'a> FromIterator<(&'a str, &'a str)> for Passwords {
    fn from_iter<I: IntoIterator<Item = (&'a str, &'a str)>>(users: I) -> Self {
        Self(users.into_iter().map(|(user, password)| (user.into(), fingerprint(password))).collect())
    }
}

impl fmt::Debug for Passwords {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_set().entries(self.0.keys()).finish()
    }
}

fn fingerprint(password: &str) -> [u8; SHA256_OUTPUT_LEN] {
    digest(&SHA256, password.as_bytes()).as_ref().try_into().expect("the length is SHA-256's")
}

pub(super) fn message(login: &Login) -> Vec<u8> {
    format!("\0{}\0{}", login.user, login.password).into()
}

pub(super) fn check(message: &str, users: &dyn Users) -> Result<Principal, Failure> {
    let parts: Vec<_> = message.splitn(4, '\0').collect();
    let [acts_as, user, password] = parts[..] else {
        return Err(Failure::Refused("a PLAIN message has three parts, separated by NUL"));
    };
    check_identity(acts_as, user)?;
    if users.accepts_plain(user, password) { Ok(Principal::user(user)) } else { Err(Failure::Credentials) }
}
