//! What nodes say to controllers. The layouts are permanent: see `docs/format-metadata.md`.

pub mod commands;
mod link;
pub mod messages;
pub mod outcomes;
#[cfg(test)]
mod tests;

pub use link::{Dialer, Link, LinkError};
use millrace_state::metadata::stored::Stored;

pub fn sealed(message: &impl Stored) -> Vec<u8> {
    let mut bytes = Vec::new();
    message.seal(&mut bytes);
    bytes
}

fn convert<T, U: From<T>>(items: Vec<T>) -> Vec<U> {
    items.into_iter().map(U::from).collect()
}
