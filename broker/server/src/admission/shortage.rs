//! When the process has no file left, although connections keep within their share: the limit was lowered,
//! or the system's table is full.

use std::cell::Cell;
use std::io;
use std::os::fd::OwnedFd;
use std::time::Duration;

use futures_lite::future::poll_once;
use millrace_runtime::{self as runtime, Listener};
use rustix::event::{EventfdFlags, eventfd};
use rustix::io::Errno;

use super::Admission;
use crate::shard::Shard;

/// Connections are closed until this many files are free.
const WANTED_FILES: usize = 8;
const CHECK_PERIOD: Duration = Duration::from_secs(1);
const SHEDDING_PERIOD: Duration = Duration::from_millis(50);

pub fn is_out_of_files(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::MFILE | Errno::NFILE))
}

fn placeholder() -> io::Result<OwnedFd> {
    Ok(eventfd(0, EventfdFlags::CLOEXEC)?)
}

/// A file kept open so that its place can take a connection, if only to close it.
pub struct Spare(Cell<Option<OwnedFd>>);

impl Spare {
    pub fn open() -> Self {
        Self(Cell::new(placeholder().ok()))
    }

    /// Closes a connection that waits on the listener, whose client would hang otherwise. False if there is none.
    pub async fn turn_away(&self, listener: &Listener) -> bool {
        self.0.set(None);
        let was_closed = poll_once(listener.accept()).await.is_some_and(|accepted| accepted.is_ok());
        self.0.set(placeholder().ok());
        was_closed
    }
}

impl Admission {
    /// Never ends.
    pub async fn shed_while_short(&self, shard: &Shard, spare: &Spare) {
        loop {
            spare.0.set(spare.0.take().or_else(|| placeholder().ok()));
            let shed = self.shed(missing_files());
            if shed > 0 {
                shard.complaints.warn(format_args!(
                    "out of open files, so the {shed} newest connections are closed. Raise `ulimit -n` or fs.file-max"
                ));
            }
            runtime::sleep(if shed > 0 { SHEDDING_PERIOD } else { CHECK_PERIOD }).await;
        }
    }
}

fn missing_files() -> usize {
    let probes: Vec<_> = (0..WANTED_FILES).map(|_| placeholder()).collect();
    probes.iter().filter(|probe| probe.as_ref().is_err_and(is_out_of_files)).count()
}
