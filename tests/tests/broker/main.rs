//! Black-box tests of `millrace server`, in one binary so that they are linked once.

mod authorization;
mod bad_input;
mod compaction;
mod configs;
mod connections;
mod control;
mod crashes;
mod disks;
mod fetch;
mod fetch_sessions;
mod groups;
mod idempotence;
mod journal;
mod limits;
mod monitoring;
mod offsets;
mod process;
mod produce;
mod read_committed;
mod sasl;
mod storage;
mod tls;
mod transactions;
mod verification;
mod versions;
