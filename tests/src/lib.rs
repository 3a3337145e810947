//! Support for the black-box tests: the real `millrace server` as a child process, and a client
//! that shares no codec with it.

pub mod access;
pub mod api;
mod binaries;
mod broker;
pub mod certificates;
mod client;
pub mod cluster;
pub mod configs;
pub mod groups;
pub mod http;
pub mod markers;
pub mod records;
pub mod requests;
pub mod sasl;
pub mod transactions;
pub mod volume;

use std::time::{Duration, Instant, SystemTime};

pub use binaries::{loadgen_path, millrace_path};
pub use broker::{Broker, Exit, Setup};
pub use client::{Client, Sent};
pub use kafka_protocol::ResponseError as ErrorCode;
use kafka_protocol::messages::TopicName;
use kafka_protocol::protocol::StrBytes;
pub use requests::Topic;
pub use rustix::process::Signal;

/// How long any wait lasts before it fails its test. Tests never assert that something is quick.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// Polls until `probe` gives a value.
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    let mut interval = Duration::from_millis(2);
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(interval);
        interval = (interval * 2).min(Duration::from_millis(50));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}

/// A generator seeded from `MILLRACE_SEED` or at random. A failing test shows the seed.
pub fn seeded_rng() -> fastrand::Rng {
    let chosen =
        std::env::var("MILLRACE_SEED").ok().map(|seed| seed.parse().expect("MILLRACE_SEED is a number"));
    let seed = chosen.unwrap_or_else(|| fastrand::u64(..));
    println!("MILLRACE_SEED={seed}");
    fastrand::Rng::with_seed(seed)
}

pub fn now_ms() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().expect("the clock is past 1970").as_millis() as i64
}

pub fn text(text: &str) -> StrBytes {
    StrBytes::from_string(text.to_owned())
}

pub fn topic_name(name: &str) -> TopicName {
    TopicName(text(name))
}
