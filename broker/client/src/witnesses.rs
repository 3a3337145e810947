//! Ends a blocking wait on a frozen or unreachable broker without waiting out the timeout.
//!
//! Silence alone proves nothing, as a broker may be busy, or hold a JoinGroup for minutes. A wait ends early only
//! if another broker no longer lists the silent one, and that one ignores a new connection too.

use std::io::{self, ErrorKind};
use std::iter;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::{Broker, Dialer, metadata};

const FIRST_SILENCE: Duration = Duration::from_secs(1);
const LONGEST_SILENCE: Duration = Duration::from_secs(4);
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);

/// The addresses at which to ask about a silent broker.
#[derive(Clone, Default)]
pub(crate) struct Witnesses {
    pub dialer: Dialer,
    pub addresses: Arc<[String]>,
}

impl Witnesses {
    /// Repeats `attempt`, which blocks for at most the time that it is given, for up to `timeout` in all.
    pub fn wait<T>(
        &self,
        address: &str,
        timeout: Duration,
        mut attempt: impl FnMut(Duration) -> io::Result<T>,
    ) -> io::Result<T> {
        let started = Instant::now();
        let left = || timeout.saturating_sub(started.elapsed());
        let mut silence = if self.addresses.is_empty() { timeout } else { FIRST_SILENCE };
        let mut is_gone = false;
        loop {
            // After a verdict, one last look: the answer may have come during the probes.
            let patience = if is_gone { Duration::ZERO } else { silence.min(left()) };
            match attempt(patience.max(Duration::from_millis(1))) {
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut) => {
                    if left().is_zero() {
                        return Err(error);
                    } else if is_gone {
                        return Err(io::Error::other("it is silent, and the cluster no longer lists it"));
                    }
                }
                outcome => return outcome,
            }
            is_gone = self.is_gone(address, || left().min(PROBE_TIMEOUT));
            silence = (silence * 2).min(LONGEST_SILENCE);
        }
    }

    fn is_gone(&self, address: &str, timeout: impl Fn() -> Duration) -> bool {
        let open = |address: &str| self.dialer.open(address, timeout()).ok();
        let request = metadata::request(Some(iter::empty()), false);
        let mut others = self.addresses.iter().filter(|other| *other != address);
        let listing = others.find_map(|other| open(other)?.request(&request, metadata::VERSIONS).ok());
        // A bootstrap address may be another name for a listed broker, hence the second test.
        listing.is_some_and(|it| it.brokers.iter().all(|it| Broker::from_response(it).address() != address))
            && open(address).is_none()
    }
}
