//! The rates at which a broker copies replicas that are not in sync.

use std::sync::atomic::{AtomicI64, Ordering};

/// What was not used in this time may be used at once. It covers the wait of an empty fetch.
const BURST_US: i64 = 1_000_000;

#[derive(Default)]
pub struct Throttles {
    pub leader: Throttle,
    pub follower: Throttle,
}

/// Shared by all shards, and touched only for throttled replicas.
#[derive(Default)]
pub struct Throttle {
    /// The time by which the rate has paid for all bytes so far.
    paid_us: AtomicI64,
}

impl Throttle {
    pub fn is_open(&self, steady_ms: i64) -> bool {
        self.paid_us.load(Ordering::Relaxed) <= steady_ms * 1000
    }

    pub fn charge(&self, bytes: u32, bytes_per_s: u64, steady_ms: i64) {
        /// So that raising a very low rate takes effect soon.
        const MAX_DEBT_US: i64 = 60_000_000;
        let (cost_us, now_us) =
            ((u64::from(bytes) * 1_000_000 / bytes_per_s.max(1)) as i64, steady_ms * 1000);
        let paid = |paid_us: i64| Some((paid_us.max(now_us - BURST_US) + cost_us).min(now_us + MAX_DEBT_US));
        let _ = self.paid_us.fetch_update(Ordering::Relaxed, Ordering::Relaxed, paid);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_eager_sender_gets_the_rate_and_one_burst() {
        let (throttle, mut sent_bytes) = (Throttle::default(), 0);
        for now_ms in (100_000..=110_000).step_by(500) {
            while throttle.is_open(now_ms) {
                throttle.charge(100, 1000, now_ms);
                sent_bytes += 100;
            }
        }
        assert_eq!(sent_bytes, 10_000 + 1000 + 100);
    }
}
