//! The transaction coordinator for one partition of `__transaction_state`.
//!
//! A [`Coordinator`] takes requests, the fate of markers and the time. It changes its memory at once and queues
//! the records that describe the change. Whoever drives it keeps three rules:
//!
//! 1. No answer and no [`Delivery`] leaves before every record of the [`Output`] so far is committed.
//! 2. If an append fails, the coordinator is dropped with its answers and deliveries, and loaded again.
//! 3. Each delivery is reported once to the coordinator that made it, which decides whether to send it again.

mod admin;
mod completion;
mod coordinator;
mod ending;
mod producers;
mod record;
#[cfg(test)]
mod tests;

use millrace_wire::ErrorCode;

pub use admin::ListFilter;
pub use completion::Delivery;
pub use coordinator::{Coordinator, Loader, Output, TransactionConfig};
pub use record::{Status, StoredTransaction, decode_key};

pub use crate::group::{Name, Time};

/// A topic's name and a partition's index. The stored format has no topic ids.
pub type NamedPartition = (Name, i32);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Producer {
    pub id: i64,
    pub epoch: i16,
}

impl Producer {
    pub const NONE: Self = Self { id: -1, epoch: -1 };
}

/// How a client runs its transactions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    /// It adds its partitions itself, and keeps its epoch from one transaction to the next.
    SameEpoch,
    /// KIP-890: brokers add its partitions, and each transaction ends with a new epoch.
    NewEpoch,
}

impl Flow {
    /// Kafka's `transaction.version`.
    pub fn version(self) -> i8 {
        match self {
            Self::SameEpoch => 0,
            Self::NewEpoch => 2,
        }
    }
}

/// Why a request has not succeeded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hitch {
    Refused(ErrorCode),
    /// The last transaction's markers have been on their way for this long. Ask again once
    /// [`Coordinator::is_completing`] is false, or answer `ConcurrentTransactions`.
    Completing {
        for_ms: i64,
    },
    /// Ask again after [`Coordinator::supply_producer_id`].
    NeedsProducerId,
}

impl From<ErrorCode> for Hitch {
    fn from(code: ErrorCode) -> Self {
        Self::Refused(code)
    }
}
