//! The log on the simulated disk. `MILLRACE_SEED` replays one seed, and `MILLRACE_SEEDS` runs that many.

mod cleanup;
mod fixture;
mod full_disk;
mod journal;
mod model;
mod overlap;
mod recovery;
mod replication;
mod support;
mod transaction_model;
mod transactions;
