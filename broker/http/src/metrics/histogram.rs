//! Durations, counted in fixed buckets.

use std::time::Duration;

/// The upper bound of each bucket but the last, which has none.
const BOUNDS_MICROS: [u64; 19] = [
    25, 50, 100, 250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000, 1_000_000,
    2_500_000, 5_000_000, 10_000_000, 30_000_000,
];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Histogram {
    counts: [u64; BOUNDS_MICROS.len() + 1],
    sum: Duration,
}

fn bound_seconds(bucket: usize) -> f64 {
    BOUNDS_MICROS.get(bucket).map_or(f64::INFINITY, |&micros| micros as f64 / 1e6)
}

impl Histogram {
    #[inline]
    pub fn record(&mut self, duration: Duration) {
        let nanos = duration.as_nanos() as u64;
        self.counts[BOUNDS_MICROS.iter().take_while(|&&bound| bound * 1000 < nanos).count()] += 1;
        self.sum += duration;
    }

    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }

    pub fn sum_seconds(&self) -> f64 {
        self.sum.as_secs_f64()
    }

    pub fn add(&mut self, other: &Self) {
        self.counts.iter_mut().zip(other.counts).for_each(|(count, more)| *count += more);
        self.sum += other.sum;
    }

    /// What has been recorded since `earlier` was copied.
    pub fn since(&self, earlier: &Self) -> Self {
        let counts = std::array::from_fn(|bucket| self.counts[bucket].saturating_sub(earlier.counts[bucket]));
        Self { counts, sum: self.sum.saturating_sub(earlier.sum) }
    }

    /// Each upper bound in seconds, with the number of durations up to it. The last bound is infinite.
    pub fn buckets(&self) -> impl Iterator<Item = (f64, u64)> {
        self.counts.iter().enumerate().scan(0, |total, (bucket, count)| {
            *total += count;
            Some((bound_seconds(bucket), *total))
        })
    }

    /// In seconds, interpolated within its bucket as Prometheus does. `None` while it is empty.
    pub fn quantile(&self, fraction: f64) -> Option<f64> {
        let rank = fraction * self.count() as f64;
        let (mut lower, mut below) = (0.0, 0.0);
        for (upper, total) in self.buckets().map(|(upper, total)| (upper, total as f64)) {
            if total >= rank && total > below {
                let width = if upper.is_finite() { upper - lower } else { 0.0 };
                return Some(lower + width * (rank - below) / (total - below));
            }
            (lower, below) = (upper, total);
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(nanos: &[u64]) -> Histogram {
        let mut histogram = Histogram::default();
        nanos.iter().for_each(|&nanos| histogram.record(Duration::from_nanos(nanos)));
        histogram
    }

    #[test]
    fn a_bound_belongs_to_its_bucket() {
        let buckets: Vec<_> = of(&[0, 25_000, 25_001, 31_000_000_000]).buckets().collect();
        assert_eq!(buckets[..2], [(0.000025, 2), (0.00005, 3)]);
        assert_eq!(buckets[18..], [(30.0, 3), (f64::INFINITY, 4)]);
    }

    #[test]
    fn quantiles_are_of_what_came_since() {
        let (earlier, later) = (of(&[1]), of(&[1, 2_000_000_000, 2_000_000_000]));
        assert_eq!(later.since(&earlier).quantile(0.5), Some(1.75));
        assert_eq!(later.since(&later).quantile(0.5), None);
        assert_eq!(of(&[99_000_000_000]).quantile(0.99), Some(30.0));
    }
}
