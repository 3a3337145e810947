//! Ctrl-C ends a run early, with its summary and its clean-up.

use std::sync::atomic::{AtomicU8, Ordering};
use std::time::Duration;
use std::{process, thread};

use anyhow::Context;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

/// How long a run that is stuck on a dead broker may take to notice.
const GRACE: Duration = Duration::from_secs(5);

static SIGNAL: AtomicU8 = AtomicU8::new(0);

pub fn watch() -> anyhow::Result<()> {
    let mut signals = Signals::new([SIGINT, SIGTERM]).context("cannot watch for signals")?;
    thread::spawn(move || {
        if let Some(signal) = signals.forever().next() {
            SIGNAL.store(signal as u8, Ordering::Relaxed);
            thread::sleep(GRACE);
            process::exit(128 + signal);
        }
    });
    Ok(())
}

pub fn requested() -> bool {
    exit_status().is_some()
}

/// What a shell reports for a process that the signal ended.
pub fn exit_status() -> Option<u8> {
    Some(SIGNAL.load(Ordering::Relaxed)).filter(|&signal| signal != 0).map(|signal| 128 + signal)
}
