//! One partition's segments: append, index, recover, retain and compact, over the [`Disk`] trait.
//!
//! A [`Log`] lives on one thread and is shared by `Rc`. Its methods may overlap freely. A read may be
//! dropped at any await; every other future must run to its end.
//!
//! Three rules keep it safe against a crash (`docs/format.md` has the files):
//! - The checkpoint lists the segments, and vouches only for bytes that were synced before it.
//! - Retention, compaction and truncation take effect by replacing the checkpoint. Memory and files
//!   follow, and recovery finishes what a crash interrupted.
//! - A segment that no checkpoint lists is named by the end offset of the one before, so a lost tail
//!   cannot pass for a gap.

mod aborted;
mod age;
mod append;
mod checkpoint;
mod compaction;
mod config;
pub mod disk;
mod epochs;
mod error;
mod files;
mod follow;
mod index;
mod indexing;
pub mod journal;
mod log;
mod lookup;
mod loss;
mod names;
mod producers;
mod read;
mod recovery;
mod retention;
mod scan;
mod segment;
pub mod sim;
mod store;
mod sync;
mod tail;
mod topic_id;
mod transactions;
mod truncation;

pub use aborted::Aborted;
pub use append::Appended;
pub use config::LogConfig;
pub use disk::Disk;
pub use error::{LogError, Refusal};
pub use log::Log;
pub use lookup::Found;
pub use names::is_deleted_folder;
pub use producers::{Guard, MAX_OPEN_TRANSACTIONS, ProducerState};
pub use read::Slice;
pub use store::{Store, StoreLimits};
pub use topic_id::read_topic_id;
