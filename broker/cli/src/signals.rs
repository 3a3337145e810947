//! Ctrl-C and SIGTERM, for the commands that have something to finish first.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering};
use std::time::Duration;
use std::{io, process, thread};

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::output::note;

/// After this long, the command is taken to be stuck on its output or on a dead broker.
const GRACE: Duration = Duration::from_secs(3);

static EXIT_STATUS: AtomicU8 = AtomicU8::new(0);

/// Zero, or after a signal 128 plus its number, as shells report it.
pub fn exit_status() -> u8 {
    EXIT_STATUS.load(Ordering::SeqCst)
}

pub fn stop_requested() -> bool {
    exit_status() != 0
}

/// The first signal sets [`stop_requested`]. If the command has not ended after the grace period, `give_up`
/// runs and the process exits. A second signal ends it at once.
pub fn watch(unfinished: &'static str, give_up: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let impatient = Arc::new(AtomicBool::new(false));
    signal_hook::flag::register_conditional_default(SIGINT, impatient.clone())?;
    let mut signals = Signals::new([SIGINT, SIGTERM])?;
    thread::Builder::new().name("signals".to_owned()).spawn(move || {
        let Some(signal) = signals.forever().next() else { return };
        EXIT_STATUS.store(128 + signal as u8, Ordering::SeqCst);
        // `timeout` signals the child and then its process group, which must not count as two.
        thread::sleep(GRACE / 10);
        impatient.store(true, Ordering::SeqCst);
        thread::sleep(GRACE - GRACE / 10);
        give_up();
        // Standard error may be the same full pipe as standard output.
        thread::spawn(move || note!("warning: stopped before {unfinished}"));
        thread::sleep(GRACE / 30);
        process::exit(exit_status().into());
    })?;
    Ok(())
}
