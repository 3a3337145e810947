//! The ways to log in.

use std::fmt;

use super::scram::Hash;

pub(super) const NO_KERBEROS: &str = "Millrace has no Kerberos (GSSAPI)";
pub(super) const NO_OAUTH: &str = "Millrace has no OAuth (OAUTHBEARER)";
pub(super) const NO_TOKENS: &str = "Millrace has no delegation tokens";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Mechanism {
    Plain,
    Scram(Hash),
}

impl Mechanism {
    pub const ALL: [Self; 3] = [Self::Plain, Self::Scram(Hash::Sha256), Self::Scram(Hash::Sha512)];

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|mechanism| mechanism.name().eq_ignore_ascii_case(name))
    }

    /// Like `named`, for a setting: the error has the reason and the cure.
    pub fn parse(name: &str) -> Result<Self, String> {
        Self::named(name).ok_or_else(|| {
            let reason = match name.to_ascii_uppercase().as_str() {
                "GSSAPI" => NO_KERBEROS,
                "OAUTHBEARER" => NO_OAUTH,
                _ => "this is no SASL mechanism that Millrace knows",
            };
            format!("{reason}; use PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512")
        })
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Plain => "PLAIN",
            Self::Scram(hash) => hash.name(),
        }
    }
}

impl fmt::Display for Mechanism {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.name())
    }
}
