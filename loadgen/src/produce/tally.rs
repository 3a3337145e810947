//! Counts of acknowledged records, and the lines of `kafka-producer-perf-test` that report them.

use serde_json::{Value, json};

use crate::latency::Latencies;
use crate::output::{MB, per_second};

/// One reporting interval.
#[derive(Default)]
pub struct Window {
    pub records: u64,
    pub failed_records: u64,
    pub first_failure: Option<String>,
    bytes: u64,
    latency_sum_us: u64,
    latency_max_us: u64,
}

impl Window {
    #[inline]
    pub fn record(&mut self, bytes: u32, latency_us: u64) {
        self.records += 1;
        self.bytes += u64::from(bytes);
        self.latency_sum_us += latency_us;
        self.latency_max_us = self.latency_max_us.max(latency_us);
    }

    pub fn add(&mut self, other: Self) {
        self.records += other.records;
        self.failed_records += other.failed_records;
        self.first_failure = self.first_failure.take().or(other.first_failure);
        self.bytes += other.bytes;
        self.latency_sum_us += other.latency_sum_us;
        self.latency_max_us = self.latency_max_us.max(other.latency_max_us);
    }

    pub fn kafka_line(&self, elapsed_s: f64) -> String {
        format!(
            "{} records sent, {:.1} records/sec ({:.2} MB/sec), {:.1} ms avg latency, {:.1} ms max latency.",
            self.records,
            per_second(self.records as f64, elapsed_s),
            per_second(self.bytes as f64 / MB, elapsed_s),
            self.latency_sum_us as f64 / self.records as f64 / 1e3,
            self.latency_max_us as f64 / 1e3,
        )
    }
}

/// A whole run, or its warm-up or steady part.
#[derive(Clone, Default)]
pub struct Tally {
    pub from_send: Latencies,
    /// Empty unless the run is throttled.
    pub from_schedule: Latencies,
    /// One for each transaction.
    pub commits: Latencies,
    bytes: u64,
    /// The first send and the last answer.
    span_us: Option<(u64, u64)>,
}

impl Tally {
    #[inline]
    pub fn record(&mut self, bytes: u32, scheduled_us: Option<u64>, sent_us: u64, answered_us: u64) {
        self.bytes += u64::from(bytes);
        self.from_send.record(answered_us.saturating_sub(sent_us));
        if let Some(scheduled_us) = scheduled_us {
            self.from_schedule.record(answered_us.saturating_sub(scheduled_us));
        }
        self.cover((sent_us, answered_us));
    }

    pub fn record_commit(&mut self, asked_us: u64, answered_us: u64) {
        self.commits.record(answered_us - asked_us);
        self.cover((asked_us, answered_us));
    }

    pub fn add(&mut self, other: &Self) {
        self.commits.add(&other.commits);
        self.bytes += other.bytes;
        self.from_send.add(&other.from_send);
        self.from_schedule.add(&other.from_schedule);
        other.span_us.into_iter().for_each(|span_us| self.cover(span_us));
    }

    #[inline]
    fn cover(&mut self, (start_us, end_us): (u64, u64)) {
        let span_us = self.span_us.get_or_insert((start_us, end_us));
        *span_us = (span_us.0.min(start_us), span_us.1.max(end_us));
    }

    pub fn records(&self) -> u64 {
        self.from_send.count()
    }

    pub fn elapsed_s(&self) -> f64 {
        self.span_us.map_or(0.0, |(start_us, end_us)| end_us.saturating_sub(start_us) as f64 / 1e6)
    }

    pub fn records_per_s(&self) -> f64 {
        per_second(self.records() as f64, self.elapsed_s())
    }

    fn mb_per_s(&self) -> f64 {
        per_second(self.bytes as f64 / MB, self.elapsed_s())
    }

    pub fn kafka_line(&self, qualifier: &str) -> String {
        let [p50, p95, p99, p999] =
            [50.0, 95.0, 99.0, 99.9].map(|at| (self.from_send.percentile_us(at) + 500) / 1000);
        format!(
            "{}{qualifier} records sent, {:.6} records/sec ({:.2} MB/sec), {:.2} ms avg latency, {:.2} ms max latency, \
             {p50} ms 50th, {p95} ms 95th, {p99} ms 99th, {p999} ms 99.9th.",
            self.records(),
            self.records_per_s(),
            self.mb_per_s(),
            self.from_send.mean_us() / 1e3,
            self.from_send.max_us as f64 / 1e3,
        )
    }

    pub fn to_json(&self) -> Value {
        json!({
            "records": self.records(),
            "bytes": self.bytes,
            "elapsed_s": self.elapsed_s(),
            "records_per_s": self.records_per_s(),
            "mb_per_s": self.mb_per_s(),
            "transactions": self.commits.count(),
            "latency_us": {
                "send": self.from_send.to_json(),
                "scheduled": self.from_schedule.to_json(),
                "commit": self.commits.to_json(),
            },
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_have_kafkas_format() {
        let (mut window, mut tally) = (Window::default(), Tally::default());
        for (sent_us, latency_us) in [(0, 1_000), (1_997_000, 3_000)] {
            window.record(1 << 20, latency_us);
            tally.record(1 << 20, None, sent_us, sent_us + latency_us);
        }
        assert_eq!(
            window.kafka_line(4.0),
            "2 records sent, 0.5 records/sec (0.50 MB/sec), 2.0 ms avg latency, 3.0 ms max latency."
        );
        assert_eq!(
            tally.kafka_line(""),
            "2 records sent, 1.000000 records/sec (1.00 MB/sec), 2.00 ms avg latency, 3.00 ms max latency, \
             1 ms 50th, 3 ms 95th, 3 ms 99th, 3 ms 99.9th."
        );
    }

    #[test]
    fn a_stall_before_the_send_shows_only_from_the_schedule() {
        let mut tally = Tally::default();
        tally.record(1, Some(1_000), 900_000, 901_000);
        assert_eq!((tally.from_send.max_us, tally.from_schedule.max_us), (1_000, 900_000));
    }
}
