//! Latencies in microseconds: recorded, drawn and saved.

use std::fmt::Write;
use std::time::{Duration, SystemTime};

use hdrhistogram::Histogram;
use hdrhistogram::serialization::V2DeflateSerializer;
use hdrhistogram::serialization::interval_log::{IntervalLogWriterBuilder, Tag};
use serde_json::{Value, json};

const LONGEST_US: u64 = 3_600_000_000;
const PERCENTILES: [(&str, f64); 6] =
    [("p50", 50.0), ("p90", 90.0), ("p95", 95.0), ("p99", 99.0), ("p999", 99.9), ("p9999", 99.99)];
const BAR_WIDTH: u64 = 40;

/// Percentiles have three significant digits. The mean and the maximum are exact.
#[derive(Clone)]
pub struct Latencies {
    histogram: Histogram<u64>,
    sum_us: u64,
    pub max_us: u64,
}

impl Default for Latencies {
    fn default() -> Self {
        Self {
            histogram: Histogram::new_with_max(LONGEST_US, 3).expect("the bounds are valid"),
            sum_us: 0,
            max_us: 0,
        }
    }
}

impl Latencies {
    #[inline]
    pub fn record(&mut self, latency_us: u64) {
        self.histogram.saturating_record(latency_us);
        self.sum_us += latency_us;
        self.max_us = self.max_us.max(latency_us);
    }

    pub fn add(&mut self, other: &Self) {
        self.histogram.add(&other.histogram).expect("the bounds are the same");
        self.sum_us += other.sum_us;
        self.max_us = self.max_us.max(other.max_us);
    }

    pub fn count(&self) -> u64 {
        self.histogram.len()
    }

    pub fn mean_us(&self) -> f64 {
        self.sum_us as f64 / self.count().max(1) as f64
    }

    pub fn percentile_us(&self, percentile: f64) -> u64 {
        self.histogram.value_at_percentile(percentile).min(self.max_us)
    }

    /// Null if nothing was recorded.
    pub fn to_json(&self) -> Value {
        if self.count() == 0 {
            return Value::Null;
        }
        let mut summary =
            json!({ "count": self.count(), "mean": self.mean_us(), "min": self.histogram.min() });
        for (name, percentile) in PERCENTILES {
            summary[name] = self.percentile_us(percentile).into();
        }
        summary["max"] = self.max_us.into();
        summary
    }

    /// Bars over buckets that grow as 1, 2, 5, 10, each with its count and the share of records so far.
    pub fn draw(&self) -> String {
        let mut buckets: Vec<(u64, u64)> = Vec::new();
        let mut limits = (0..).flat_map(|power| [1, 2, 5].map(|step| step * 10u64.pow(power)));
        for value in self.histogram.iter_recorded() {
            let latency_us = self.histogram.lowest_equivalent(value.value_iterated_to());
            while buckets.last().is_none_or(|(limit_us, _)| latency_us >= *limit_us) {
                buckets.extend(limits.next().map(|limit_us| (limit_us, 0)));
            }
            buckets.last_mut().expect("one was added").1 += value.count_at_value();
        }
        let tallest = buckets.iter().map(|(_, count)| *count).max().unwrap_or(1);
        let (mut text, mut so_far) = (String::new(), 0);
        for &(limit_us, count) in buckets.iter().skip_while(|(_, count)| *count == 0) {
            so_far += count;
            let limit = format!("{:?}", Duration::from_micros(limit_us));
            let bar = "#".repeat((count * BAR_WIDTH).div_ceil(tallest) as usize);
            let share = 100.0 * so_far as f64 / self.count() as f64;
            let _ = writeln!(text, "  < {limit:>5} {count:>12} {share:>8.3}%  {bar}");
        }
        text
    }
}

/// One row of percentiles for each kind of latency.
pub fn table(kinds: &[(&str, &Latencies)]) -> String {
    let mut text = format!("{:<14}{:>9}", "latency (µs)", "mean");
    for (_, percentile) in PERCENTILES {
        let _ = write!(text, " {:>9}", format!("p{percentile}"));
    }
    let _ = writeln!(text, " {:>9}", "max");
    for (name, latencies) in kinds {
        let _ = write!(text, "{name:<14}{:>9.0}", latencies.mean_us());
        for (_, percentile) in PERCENTILES {
            let _ = write!(text, " {:>9}", latencies.percentile_us(percentile));
        }
        let _ = writeln!(text, " {:>9}", latencies.max_us);
    }
    text
}

/// HdrHistogram's interval log, with one interval for the whole run, tagged by kind.
pub fn interval_log(
    kinds: &[(&str, &Latencies)],
    started: SystemTime,
    elapsed: Duration,
) -> anyhow::Result<Vec<u8>> {
    let (mut bytes, mut serializer) = (Vec::new(), V2DeflateSerializer::new());
    let mut log = IntervalLogWriterBuilder::new()
        .add_comment("Latencies in microseconds")
        .with_start_time(started)
        .with_base_time(started)
        .begin_log_with(&mut bytes, &mut serializer)?;
    for (name, latencies) in kinds {
        log.write_histogram(&latencies.histogram, Duration::ZERO, elapsed, Tag::new(name))?;
    }
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use hdrhistogram::serialization::interval_log::{IntervalLogIterator, LogEntry};

    use super::*;

    fn recorded(values_us: &[u64]) -> Latencies {
        let mut latencies = Latencies::default();
        values_us.iter().for_each(|&value| latencies.record(value));
        latencies
    }

    #[test]
    fn the_drawing_spans_the_recorded_range() {
        let drawing = recorded(&[150, 150, 199, 1_000]).draw();
        let rows: Vec<Vec<_>> =
            drawing.lines().map(|row| row.split_whitespace().skip(1).take(3).collect()).collect();
        let expected = [
            ["200µs", "3", "75.000%"],
            ["500µs", "0", "75.000%"],
            ["1ms", "0", "75.000%"],
            ["2ms", "1", "100.000%"],
        ];
        assert_eq!(rows, expected);
    }

    #[test]
    fn no_percentile_is_above_the_exact_maximum() {
        let latencies = recorded(&[1, 1_000_001]);
        assert_eq!((latencies.percentile_us(99.9), latencies.mean_us()), (1_000_001, 500_001.0));
    }

    #[test]
    fn the_interval_log_can_be_read_back() {
        let (send, scheduled) = (recorded(&[5]), recorded(&[7]));
        let kinds = [("send", &send), ("scheduled", &scheduled)];
        let log = interval_log(&kinds, SystemTime::now(), Duration::from_secs(1)).unwrap();
        let intervals: Vec<_> = IntervalLogIterator::new(&log)
            .filter_map(|entry| match entry.unwrap() {
                LogEntry::Interval(interval) => Some((interval.tag().unwrap().as_str(), interval.max())),
                _ => None,
            })
            .collect();
        assert_eq!(intervals, [("send", 5.0), ("scheduled", 7.0)]);
    }
}
