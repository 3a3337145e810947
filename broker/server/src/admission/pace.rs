//! Spaces out new connections.

use std::cell::Cell;
use std::time::{Duration, Instant};

/// A second's worth may come at once.
const BURST: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Pace {
    /// When the connections so far would have ended at the even rate.
    paid_until: Cell<Option<Instant>>,
}

impl Pace {
    /// Counts a connection, and says how long it must wait. A rate of 0 lets one through each second, as in Kafka.
    pub fn delay(&self, per_second: Option<u32>, now: Instant) -> Duration {
        let Some(per_second) = per_second else { return Duration::ZERO };
        let paid_until =
            self.paid_until.get().map_or(now, |until| until.max(now)) + BURST / per_second.max(1);
        self.paid_until.set(Some(paid_until));
        paid_until.saturating_duration_since(now + BURST)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_passes_and_the_rest_is_spaced_out() {
        let (pace, start) = (Pace::default(), Instant::now());
        let delays_ms = |now| Vec::from_iter((0..6).map(|_| pace.delay(Some(4), now).as_millis()));
        assert_eq!(delays_ms(start), [0, 0, 0, 0, 250, 500]);
        assert_eq!(delays_ms(start + Duration::from_secs(60)), [0, 0, 0, 0, 250, 500]);
        assert_eq!(pace.delay(None, start), Duration::ZERO);
    }
}
