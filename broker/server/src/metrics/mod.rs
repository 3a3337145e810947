//! Counting on the shards, and gathering the counts for `/metrics` and the console.

mod counters;
mod gather;
pub mod lag;
mod metadata;
mod probe;
mod process;

pub use counters::{Kind, count, note_copied, note_error, note_fetched, note_produced, note_request};
pub use gather::Gatherer;
pub use metadata::apply_image;
pub use millrace_http::metrics::Event;
