//! The Millrace broker: configuration, shards, connections, request handlers and the control thread.
//!
//! [`run`] is the whole of it. `docs/architecture.md` has the threads and a record's way through them.

mod admission;
mod authentication;
mod authorize;
mod caller;
mod complaints;
pub mod config;
mod connection;
mod console_backend;
pub mod control;
mod coordinator;
mod descriptors;
pub mod disks;
mod first_user;
pub mod folders;
mod handlers;
mod hosting;
mod http;
mod listeners;
mod logging;
mod markers;
mod metrics;
mod node;
mod partition;
pub mod preflight;
mod quotas;
pub mod replica_log;
mod replication;
mod run;
mod setbacks;
mod shard;
mod stream;
mod tls;
mod transactions;
mod watch;

pub use run::{run, run_controller};
