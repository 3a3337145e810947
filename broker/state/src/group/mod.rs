//! The group coordinator for one partition of `__consumer_offsets`.
//!
//! A [`Coordinator`] takes requests, topic changes and the time. It changes its memory at once and queues the
//! records that describe the change. Whoever drives it keeps three rules:
//!
//! 1. No answer leaves before every record queued until then is committed.
//! 2. If an append fails, the coordinator is dropped with all its unsent answers, and loaded again.
//! 3. Where there are transactions, output is taken only once the output before it is in the log.
//!
//! Offsets and `consumer` groups change only by applying a record, the same way when serving and when loading.
//! A `classic` group stores a snapshot when a rebalance ends; what lies between two snapshots is volatile.

mod admin;
mod assignor;
mod classic;
mod commit;
mod config;
mod consumer;
mod coordinator;
mod entity;
mod env;
mod offset_requests;
mod offsets;
mod pending;
mod progress;
pub mod records;
#[cfg(test)]
pub(crate) mod tests;
mod timers;
mod topics;
mod transactions;

pub use assignor::Assignor;
pub use config::{GroupConfig, MigrationPolicy};
pub use coordinator::{Coordinator, Loader};
pub use env::{Caller, Output, Reply, Ticket, Time};
pub use progress::Progress;
pub use topics::TopicChanges;
pub use transactions::answer_txn_offset_commit;

/// An id or a name that we own. A string out of a request would pin the whole receive buffer.
pub type Name = std::sync::Arc<str>;

/// Iterates in an order that depends only on past calls, so that a seed replays a simulation.
type Map<V> = indexmap::IndexMap<Name, V, foldhash::fast::RandomState>;

/// The partition of `__consumer_offsets` that holds a group, by Java's `String.hashCode`.
pub fn partition_for_group(group_id: &str, partitions: usize) -> i32 {
    let hash =
        group_id.encode_utf16().fold(0i32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into()));
    (hash.checked_abs().unwrap_or(0) as usize % partitions.max(1)) as i32
}
