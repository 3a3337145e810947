//! TLS and SASL, as both the broker and the client need them. It opens no socket.

mod client;
mod principal;
mod protocol;
pub mod sasl;
pub mod tls;

pub use client::ClientSecurity;
pub use principal::Principal;
pub use protocol::Protocol;
