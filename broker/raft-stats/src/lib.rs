//! Takes the place of the `base2histogram` crate, with just what openraft uses of it.
//!
//! openraft always keeps a few histograms, and that crate fills 24 MiB of lookup tables for the first one:
//! more than all the rest of an idle broker. This can go once it builds its tables on demand.

use std::fmt;
use std::marker::PhantomData;

#[derive(Clone, Debug, PartialEq)]
pub struct Histogram<T = ()>(hdrhistogram::Histogram<u64>, PhantomData<T>);

impl<T: Eq> Eq for Histogram<T> {}

impl<T> Default for Histogram<T> {
    fn default() -> Self {
        Self(hdrhistogram::Histogram::new(1).expect("one significant digit is allowed"), PhantomData)
    }
}

impl<T> Histogram<T> {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn record(&mut self, value: u64) {
        self.record_n(value, 1);
    }

    pub fn record_n(&mut self, value: u64, count: u64) {
        // It grows to fit, and fails only if the address space can't hold it.
        let _ = self.0.record_n(value, count);
    }

    pub fn percentile_stats(&self) -> PercentileStats {
        let [p0_1, p1, p5, p10, p50, p90, p99, p99_9] =
            [0.1, 1.0, 5.0, 10.0, 50.0, 90.0, 99.0, 99.9].map(|percent| self.0.value_at_percentile(percent));
        PercentileStats { samples: self.0.len(), p0_1, p1, p5, p10, p50, p90, p99, p99_9 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PercentileStats {
    pub samples: u64,
    pub p0_1: u64,
    pub p1: u64,
    pub p5: u64,
    pub p10: u64,
    pub p50: u64,
    pub p90: u64,
    pub p99: u64,
    pub p99_9: u64,
}

impl fmt::Display for PercentileStats {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} samples, median {}, p99 {}", self.samples, self.p50, self.p99)
    }
}

/// A line for each histogram.
#[derive(Default)]
pub struct AsciiChart(String);

impl AsciiChart {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn add(self, name: &str, histogram: Histogram) -> Self {
        Self(format!("{}{name}: {}\n", self.0, histogram.percentile_stats()))
    }

    pub fn detailed(&self) -> &str {
        &self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_follow_the_counts() {
        let mut histogram = Histogram::<()>::new();
        histogram.record_n(3, 95);
        (0..5).for_each(|_| histogram.record(20));
        assert_eq!(AsciiChart::new().add("a", histogram).detailed(), "a: 100 samples, median 3, p99 20\n");
    }
}
