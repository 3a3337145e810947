//! SASL PLAIN (RFC 4616) and SCRAM (RFC 5802 and 7677), as step machines: bytes in, bytes out.

mod client;
mod exchange;
pub mod jaas;
mod login;
mod mechanism;
mod plain;
pub mod scram;
mod server;

pub use client::{Client, LoginError};
pub use exchange::{Exchange, Progress};
pub use login::Login;
pub use mechanism::Mechanism;
pub use plain::Passwords;
pub use server::{Failure, Server, Step, Users};

#[cfg(test)]
mod tests;
