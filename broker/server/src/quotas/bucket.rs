//! A token bucket in one number: the time by which the quota will have paid for all use so far.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

pub struct Bucket {
    origin: Instant,
    paid_at_ns: AtomicU64,
}

impl Bucket {
    pub fn new(now: Instant) -> Arc<Self> {
        Arc::new(Self { origin: now, paid_at_ns: AtomicU64::new(0) })
    }

    /// Whether it is as good as a new one.
    pub fn is_unused(&self, now: Instant) -> bool {
        self.paid_at_ns.load(Ordering::Relaxed) <= self.ns(now)
    }

    fn ns(&self, time: Instant) -> u64 {
        time.duration_since(self.origin).as_nanos() as u64
    }
}

pub struct Meter {
    pub bucket: Arc<Bucket>,
    /// Units in a second.
    pub rate: f64,
    pub burst: Duration,
}

impl Meter {
    /// Returns how long it takes until the use so far is within the quota.
    pub fn charge(&self, amount: f64, now: Instant) -> Duration {
        let (now_ns, cost_ns) = (self.bucket.ns(now), (amount / self.rate * 1e9) as u64);
        let later = |paid_at_ns: u64| paid_at_ns.max(now_ns).saturating_add(cost_ns);
        let before = self.bucket.paid_at_ns.update(Ordering::Relaxed, Ordering::Relaxed, later);
        Duration::from_nanos(later(before) - now_ns).saturating_sub(self.burst)
    }

    /// What a client that has been idle may use at once.
    pub fn capacity(&self) -> f64 {
        self.rate * self.burst.as_secs_f64()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_client_that_waits_as_told_gets_its_rate_after_a_burst() {
        let start = Instant::now();
        let meter = Meter { bucket: Bucket::new(start), rate: 1000.0, burst: Duration::from_secs(10) };
        assert_eq!(meter.charge(10_000.0, start), Duration::ZERO);
        let end = (0..120).fold(start, |now, _| now + meter.charge(500.0, now));
        assert_eq!(end - start, Duration::from_secs(60));

        // However long the rest, only the burst is saved up.
        let later = end + Duration::from_secs(1000);
        assert!(!meter.bucket.is_unused(end) && meter.bucket.is_unused(later));
        assert_eq!(meter.charge(12_000.0, later), Duration::from_secs(2));
        assert!(meter.charge(f64::MAX, later) > Duration::from_secs(1 << 32));
    }
}
