//! A consumer's counts at one moment, and the lines of `kafka-consumer-perf-test` that compare two moments.

use std::time::{Duration, Instant};

use jiff::ZonedDateTime;
use serde_json::{Value, json};

use super::date_format::DateFormat;
use crate::output::{MB, per_second};

const LAST_COLUMNS: &str = "data.consumed.in.MB, MB.sec, data.consumed.in.nMsg, nMsg.sec, rebalance.time.ms, \
                            fetch.time.ms, fetch.MB.sec, fetch.nMsg.sec";

#[derive(Clone, Copy, Default)]
pub struct Counts {
    pub records: u64,
    /// Of keys and values.
    pub bytes: u64,
    /// Time spent without partitions, waiting for the group.
    pub rebalance: Duration,
}

#[derive(Clone)]
pub struct Moment {
    pub counts: Counts,
    pub at: Instant,
    time: ZonedDateTime,
}

/// What happened between two moments.
struct Span {
    records: f64,
    mb: f64,
    elapsed: Duration,
    rebalance: Duration,
    fetch: Duration,
}

impl Span {
    /// MB and records per second.
    fn rates(&self, time: Duration) -> [f64; 2] {
        [self.mb, self.records].map(|amount| per_second(amount, time.as_secs_f64()))
    }
}

pub fn header(is_detailed: bool) -> String {
    format!("{}, {LAST_COLUMNS}", if is_detailed { "time, threadId" } else { "start.time, end.time" })
}

impl Moment {
    pub fn now(counts: Counts) -> Self {
        Self { counts, at: Instant::now(), time: ZonedDateTime::now() }
    }

    fn since(&self, earlier: &Self) -> Span {
        let (elapsed, rebalance) = (self.at - earlier.at, self.counts.rebalance - earlier.counts.rebalance);
        Span {
            records: (self.counts.records - earlier.counts.records) as f64,
            mb: (self.counts.bytes - earlier.counts.bytes) as f64 / MB,
            elapsed,
            rebalance,
            fetch: elapsed.saturating_sub(rebalance),
        }
    }

    pub fn summary_line(&self, start: &Self, format: &DateFormat) -> String {
        format!("{}, {}, {}", format.format(&start.time), format.format(&self.time), self.columns(start))
    }

    pub fn detail_line(&self, previous: &Self, format: &DateFormat) -> String {
        format!("{}, 0, {}", format.format(&self.time), self.columns(previous))
    }

    /// Totals are from the start, and rates and times from `earlier`.
    fn columns(&self, earlier: &Self) -> String {
        let span = self.since(earlier);
        let ([mb_per_s, per_s], [fetch_mb_per_s, fetch_per_s]) =
            (span.rates(span.elapsed), span.rates(span.fetch));
        format!(
            "{:.4}, {mb_per_s:.4}, {}, {per_s:.4}, {}, {}, {fetch_mb_per_s:.4}, {fetch_per_s:.4}",
            self.counts.bytes as f64 / MB,
            self.counts.records,
            span.rebalance.as_millis(),
            span.fetch.as_millis(),
        )
    }

    pub fn to_json(&self, start: &Self) -> Value {
        let span = self.since(start);
        let ([mb_per_s, per_s], [fetch_mb_per_s, fetch_per_s]) =
            (span.rates(span.elapsed), span.rates(span.fetch));
        json!({
            "mode": "consume",
            "records": self.counts.records,
            "bytes": self.counts.bytes,
            "elapsed_s": span.elapsed.as_secs_f64(),
            "records_per_s": per_s,
            "mb_per_s": mb_per_s,
            "rebalance_s": span.rebalance.as_secs_f64(),
            "fetch_s": span.fetch.as_secs_f64(),
            "fetch_records_per_s": fetch_per_s,
            "fetch_mb_per_s": fetch_mb_per_s,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fetch_columns_leave_out_the_rebalance() {
        let time: ZonedDateTime = "2024-03-05T14:07:09+00:00[+00:00]".parse().unwrap();
        let start = Moment { counts: Counts::default(), at: Instant::now(), time: time.clone() };
        let counts = Counts { records: 1000, bytes: 8 << 20, rebalance: Duration::from_secs(3) };
        let end =
            Moment { counts, at: start.at + Duration::from_secs(4), time: &time + Duration::from_secs(4) };
        let line = end.summary_line(&start, &DateFormat::parse("ss").unwrap());
        assert_eq!(line, "09, 13, 8.0000, 2.0000, 1000, 250.0000, 3000, 1000, 8.0000, 1000.0000");
        assert_eq!(header(false).split(", ").count(), line.split(", ").count());
    }
}
