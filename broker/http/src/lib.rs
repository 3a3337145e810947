//! The HTTP listener, and what it serves: metrics, the JSON API and the web console.

pub mod api;
mod console;
pub mod metrics;
mod serve;

pub use metrics::Snapshot;
pub use serve::{Client, MAX_BODY_BYTES, Tls, serve};
