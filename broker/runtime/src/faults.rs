//! Which errors mean that a disk is failing, and which pass.

use std::cell::RefCell;
use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::io::Errno;

const DESCRIPTOR_PATIENCE: Duration = Duration::from_secs(30);
const DESCRIPTOR_PAUSE: Duration = Duration::from_millis(20);

type Observer = Box<dyn Fn(&Path, &io::Error)>;

thread_local! {
    static OBSERVER: RefCell<Option<Observer>> = const { RefCell::new(None) };
}

/// `observer` hears of each fault that this shard's disk operations meet, before their callers do.
pub fn on_disk_fault(observer: impl Fn(&Path, &io::Error) + 'static) {
    OBSERVER.set(Some(Box::new(observer)));
}

/// Whether the device or the file system is at fault, rather than one file or a limit.
pub fn is_disk_fault(error: &io::Error) -> bool {
    // ext4 and XFS report corruption as UCLEAN and BADMSG, NFS a lost export as STALE, FUSE as NOTCONN.
    const FAULTS: [Errno; 11] = [
        Errno::IO,
        Errno::ROFS,
        Errno::NXIO,
        Errno::NODEV,
        Errno::NODATA,
        Errno::NOMEDIUM,
        Errno::REMOTEIO,
        Errno::UCLEAN,
        Errno::BADMSG,
        Errno::STALE,
        Errno::NOTCONN,
    ];
    Errno::from_io_error(error).is_some_and(|code| FAULTS.contains(&code))
}

pub(crate) fn watched<T>(path: &Path, outcome: io::Result<T>) -> io::Result<T> {
    outcome.inspect_err(|error| {
        if is_disk_fault(error) {
            tell(path, error);
        }
    })
}

/// Whatever made a sync fail, the kernel may have dropped what was written.
pub(crate) fn watched_sync(path: &Path, outcome: io::Result<()>) -> io::Result<()> {
    let is_full = |error| matches!(Errno::from_io_error(error), Some(Errno::NOSPC | Errno::DQUOT));
    if let Err(error) = &outcome
        && !is_full(error)
    {
        tell(path, error);
    }
    outcome
}

fn tell(path: &Path, error: &io::Error) {
    OBSERVER.with_borrow(|observer| observer.iter().for_each(|observer| observer(path, error)));
}

/// Repeats `open` for a while if descriptors have run out, blocking its thread. A log that could not open
/// its folder halfway through a change would have to go offline.
pub fn with_descriptor<T>(mut open: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    let deadline = Instant::now() + DESCRIPTOR_PATIENCE;
    loop {
        match open() {
            Err(error)
                if matches!(Errno::from_io_error(&error), Some(Errno::MFILE | Errno::NFILE))
                    && Instant::now() < deadline =>
            {
                std::thread::sleep(DESCRIPTOR_PAUSE);
            }
            outcome => return outcome,
        }
    }
}
