//! What a shard runs on: a pinned executor with one io_uring, and the sockets, files, timers and
//! mailboxes that it drives.
//!
//! The free functions and the types that are not `Send` work only on a thread that [`start`] made.
//! Wakers work from any thread. All of Millrace's `unsafe` is in this crate.
#![allow(unsafe_code)]

mod aligned;
mod background;
mod blocking;
mod budget;
mod clocks;
mod cpus;
mod direct;
mod disk;
mod executor;
mod faults;
mod file;
mod in_place;
mod mailbox;
mod ring;
mod signal;
mod socket;
#[cfg(test)]
mod tests;
mod timer;
mod unavailable;

pub use aligned::AlignedBuffer;
pub use async_task::Task;
pub use background::in_background;
pub use blocking::off_shard;
pub use budget::{Budget, Permit};
pub use clocks::{polled_at, process_cpu_time, thread_cpu_time};
pub use cpus::{allowed_cpus, default_shard_count};
pub use direct::DirectFile;
pub use disk::RingDisk;
pub use executor::{ShardThread, give_way, pause, spawn, start, task};
pub use faults::{is_disk_fault, on_disk_fault, with_descriptor};
pub use file::File;
pub use mailbox::Mailbox;
pub use signal::Signal;
pub use socket::{Listener, Socket};
pub use timer::{now_ms, sleep, sleep_until, steady_ms, timeout, timeout_at};
pub use unavailable::StartError;
